// The vendor's ACL runtime, which an application and its daemon both load to share device memory.

#ifndef NPULINK_DRIVER_ASCEND_VENDOR_ACL_H_
#define NPULINK_DRIVER_ASCEND_VENDOR_ACL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// This is one function of the runtime. One that it lacks gives kUnimplemented.
template <typename... Arguments>
struct VendorCall {
  absl::Status operator()(Arguments... arguments) const;

  const char* name;
  int (*function)(Arguments...) = nullptr;
};

absl::Status VendorStatus(const char* call, int code);

// Any thread may use the object. Device ids are this process's own unless they are called physical.
struct VendorAcl {
  static constexpr int kNotSupported = 207000;
  // The size includes the terminating NUL.
  static constexpr size_t kKeyBytes = 65;

  enum CopyKind { kHostToDevice = 1, kDeviceToHost = 2, kDeviceToDevice = 3 };

  struct PointerAttributes {
    static constexpr int kOnDevice = 1;

    uint32_t device = 0;
    int location = 0;
    uint32_t page_bytes = 0;
    uint32_t reserved[4] = {};  // NOLINT(modernize-avoid-c-arrays)
  };

  // Loads and initialises it once, for good. It is never npulink's own ACL library. The error says
  // what was looked for.
  static absl::StatusOr<const VendorAcl*> Get();

  // This process's id for the device.
  absl::StatusOr<int> DeviceWith(int physical_id) const;

  // The entries go by device id.
  std::vector<int> physical_ids;
  std::string soc_name;

  VendorCall<int32_t> set_device{"aclrtSetDevice"};
  VendorCall<int32_t*> get_device{"aclrtGetDevice"};
  VendorCall<void**, int32_t> create_context{"aclrtCreateContext"};
  VendorCall<void*> destroy_context{"aclrtDestroyContext"};
  VendorCall<void*> set_context{"aclrtSetCurrentContext"};
  VendorCall<void**> get_context{"aclrtGetCurrentContext"};
  VendorCall<int32_t*, int32_t, int32_t> can_access_peer{"aclrtDeviceCanAccessPeer"};
  VendorCall<int32_t, uint32_t> enable_peer_access{"aclrtDeviceEnablePeerAccess"};
  VendorCall<int, size_t*, size_t*> memory_info{"aclrtGetMemInfo"};
  VendorCall<void**, size_t, int> allocate{"aclrtMalloc"};
  VendorCall<void*> free{"aclrtFree"};
  VendorCall<void**, size_t> allocate_host{"aclrtMallocHost"};
  VendorCall<void*> free_host{"aclrtFreeHost"};
  VendorCall<void*, size_t, const void*, size_t, int> copy{"aclrtMemcpy"};
  VendorCall<void*, size_t, int32_t, size_t> fill{"aclrtMemset"};
  VendorCall<int32_t*> bare_tgid{"aclrtDeviceGetBareTgid"};
  VendorCall<void*, size_t, char*, size_t, uint64_t> export_key{"aclrtIpcMemGetExportKey"};
  VendorCall<const char*, int32_t*, size_t> allow_importers{"aclrtIpcMemSetImportPid"};
  VendorCall<void**, const char*, uint64_t> import_key{"aclrtIpcMemImportByKey"};
  VendorCall<const char*> close_key{"aclrtIpcMemClose"};
  // Only newer runtimes have these two.
  VendorCall<const void*, PointerAttributes*> pointer_attributes{"aclrtPointerGetAttributes"};
  VendorCall<void*, void**, size_t*> address_range{"aclrtMemGetAddressRange"};
};

template <typename... Arguments>
absl::Status VendorCall<Arguments...>::operator()(Arguments... arguments) const {
  return VendorStatus(name, function ? function(arguments...) : VendorAcl::kNotSupported);
}

// A context for each device, made on first use. Any thread may call it.
class VendorContexts {
 public:
  explicit VendorContexts(const VendorAcl& acl) : acl_(acl) {}
  VendorContexts(const VendorContexts&) = delete;
  VendorContexts& operator=(const VendorContexts&) = delete;
  ~VendorContexts();

  // Makes the device's context current in this thread.
  absl::Status Enter(int device);

 private:
  const VendorAcl& acl_;
  base::Mutex mutex_;
  std::map<int, void*> contexts_ ABSL_GUARDED_BY(mutex_);
};

// Gives an application's thread its context back, if it had one.
class KeepVendorContext {
 public:
  explicit KeepVendorContext(const VendorAcl& acl) : acl_(acl) {
    if (!acl.get_context(&context_).ok()) context_ = nullptr;
  }
  KeepVendorContext(const KeepVendorContext&) = delete;
  KeepVendorContext& operator=(const KeepVendorContext&) = delete;
  ~KeepVendorContext() {
    if (context_ != nullptr) acl_.set_context(context_).IgnoreError();
  }

 private:
  const VendorAcl& acl_;
  void* context_ = nullptr;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_VENDOR_ACL_H_
