#include "acl/acl_rt.h"
#include "client/cann/acl/errors.h"
#include "client/cann/common/current_device.h"

using npulink::acl::Report;

aclError aclrtSetDevice(int32_t deviceId) {
  return Report(__func__, npulink::cann::SelectDevice(deviceId), ACL_ERROR_RT_INVALID_DEVICEID);
}

aclError aclrtResetDevice(int32_t deviceId) {
  return Report(__func__, npulink::cann::ReleaseDevice(deviceId), ACL_ERROR_RT_INVALID_DEVICEID);
}
