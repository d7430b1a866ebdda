#include <cstring>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acl/acl_rt.h"
#include "client/cann/acl/errors.h"
#include "client/cann/common/current_device.h"
#include "npulink/session.h"
#include "proto/ipc/status_macros.h"

namespace {

using npulink::Session;
using npulink::acl::Fail;
using npulink::acl::Report;

enum class Placement { kCurrentDevice, kHost };

absl::StatusOr<void*> Allocate(Placement placement, size_t size) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  if (placement == Placement::kHost) return session.Allocate(npulink::kHostMemory, size);
  ASSIGN_OR_RETURN(const int device, npulink::cann::CurrentDevice());
  return session.Allocate(device, size);
}

aclError Malloc(const char* call, Placement placement, void** result, size_t size) {
  if (result == nullptr) return Fail(call, ACL_ERROR_INVALID_PARAM, "the result pointer is null");
  if (size == 0) return Fail(call, ACL_ERROR_INVALID_PARAM, "the size is 0");
  const absl::StatusOr<void*> memory = Allocate(placement, size);
  if (memory.ok()) *result = *memory;
  return Report(call, memory.status());
}

aclError Free(const char* call, void* address) {
  if (address == nullptr) return Fail(call, ACL_ERROR_INVALID_PARAM, "the pointer is null");
  const absl::StatusOr<Session> session = Session::Default();
  return Report(call, session.ok() ? session->Free(address) : session.status());
}

}  // namespace

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return Malloc(__func__, Placement::kCurrentDevice, devPtr, size);
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return Malloc(__func__, Placement::kHost, hostPtr, size);
}

aclError aclrtFree(void* devPtr) { return Free(__func__, devPtr); }

aclError aclrtFreeHost(void* hostPtr) { return Free(__func__, hostPtr); }

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  if (count == 0) return ACL_SUCCESS;
  if (dst == nullptr || src == nullptr) {
    return Fail(__func__, ACL_ERROR_INVALID_PARAM, dst == nullptr ? "dst is null" : "src is null");
  }
  if (const auto number = static_cast<unsigned>(kind); number > ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE) {
    return Fail(__func__, ACL_ERROR_INVALID_PARAM,
                absl::StrCat("kind ", number, " is not one of 0 to 5"));
  }
  if (count > destMax) {
    return Fail(__func__, ACL_ERROR_RT_PARAM_INVALID,
                absl::StrCat("count ", count, " is more than destMax ", destMax));
  }
  // A forked child must not reach its parent's device memory.
  const absl::Status attached = Session::Default().status();
  if (attached.ok()) std::memmove(dst, src, count);
  return Report(__func__, attached);
}
