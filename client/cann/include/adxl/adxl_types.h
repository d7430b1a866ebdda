// The types of ADXL, which is HIXL's older name. Programs link them by these names and layouts.

#ifndef NPULINK_CANN_ADXL_ADXL_TYPES_H_
#define NPULINK_CANN_ADXL_ADXL_TYPES_H_

#include <cstddef>
#include <cstdint>

#include "acl/acl_rt.h"
#include "hixl/hixl_types.h"

namespace adxl {

using hixl::AscendString;
using hixl::MemHandle;
using hixl::Status;
using hixl::TransferReq;

using hixl::ALREADY_CONNECTED;
using hixl::FAILED;
using hixl::NOT_CONNECTED;
using hixl::NOTIFY_FAILED;
using hixl::PARAM_INVALID;
using hixl::RESOURCE_EXHAUSTED;
using hixl::SUCCESS;
using hixl::TIMEOUT;
using hixl::UNSUPPORTED;

using hixl::FEATURE_NOT_SUPPORTED;
using hixl::FEATURE_SUPPORTED;

using hixl::OPTION_AUTO_CONNECT;
constexpr char OPTION_BUFFER_POOL[] = "adxl.BufferPool";
constexpr char OPTION_LOCAL_COMM_RES[] = "adxl.LocalCommRes";
constexpr char OPTION_RDMA_SERVICE_LEVEL[] = "adxl.RdmaServiceLevel";
constexpr char OPTION_RDMA_TRAFFIC_CLASS[] = "adxl.RdmaTrafficClass";

// These are part of the methods' symbols, so they cannot be aliases of HIXL's.
enum FeatureType : int32_t { AUTO_CONNECT, CLIENT_SERVER_COMM };
enum MemType : uint32_t { MEM_DEVICE, MEM_HOST };
enum TransferOp : uint32_t { READ, WRITE };
enum class TransferStatus { WAITING, COMPLETED, TIMEOUT, FAILED };

struct MemDesc {
  uintptr_t addr;
  size_t len;
  uint8_t reserved[128] = {};
};

struct TransferOpDesc {
  uintptr_t local_addr;
  uintptr_t remote_addr;
  size_t len;
};

struct TransferArgs {
  uint8_t reserved[128] = {};
};

struct NotifyDesc {
  AscendString name;
  AscendString notify_msg;
};

}  // namespace adxl

#endif  // NPULINK_CANN_ADXL_ADXL_TYPES_H_
