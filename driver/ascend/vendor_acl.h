// The vendor's ACL runtime, which an application and its daemon both load to share device memory.

#ifndef NPULINK_DRIVER_ASCEND_VENDOR_ACL_H_
#define NPULINK_DRIVER_ASCEND_VENDOR_ACL_H_

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Gives the status for a call's code, with the runtime's own account of a failure.
absl::Status VendorStatus(const char* call, int code);

// This is one function of the runtime. One that it lacks gives kUnimplemented.
template <typename... Arguments>
struct VendorCall {
  VendorCall(void* library, const char* symbol)
      : name(symbol), function(reinterpret_cast<decltype(function)>(dlsym(library, symbol))) {}
  absl::Status operator()(Arguments... arguments) const;

  const char* name;
  int (*function)(Arguments...);
};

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

  struct PhysicalMemory {
    int handle_type = 0;
    int allocation_type = 0;
    // This stands for HBM in huge pages.
    int attribute = 4;
    uint32_t device = 0;
    int location = PointerAttributes::kOnDevice;
    uint64_t reserved = 0;
  };

  // Loads and initialises it once, for good. It is never npulink's own ACL library. The error says
  // what was looked for.
  static absl::StatusOr<const VendorAcl*> Get();

  // This says whether the process had loaded the runtime before the first Get.
  static bool LoadedByApplication();

  // This process's id for the device.
  absl::StatusOr<int> DeviceWith(int physical_id) const;

  void* library = nullptr;
  // The runtime was loaded from here.
  std::string folder;
  // The entries go by device id.
  std::vector<int> physical_ids;
  std::string soc_name;

  VendorCall<int32_t> set_device{library, "aclrtSetDevice"};
  VendorCall<int32_t*> get_device{library, "aclrtGetDevice"};
  VendorCall<void**, int32_t> create_context{library, "aclrtCreateContext"};
  VendorCall<void*> destroy_context{library, "aclrtDestroyContext"};
  VendorCall<void*> set_context{library, "aclrtSetCurrentContext"};
  VendorCall<void**> get_context{library, "aclrtGetCurrentContext"};
  VendorCall<int32_t*, int32_t, int32_t> can_access_peer{library, "aclrtDeviceCanAccessPeer"};
  VendorCall<int32_t, uint32_t> enable_peer_access{library, "aclrtDeviceEnablePeerAccess"};
  VendorCall<int, size_t*, size_t*> memory_info{library, "aclrtGetMemInfo"};
  VendorCall<void**, size_t, int> allocate{library, "aclrtMalloc"};
  VendorCall<void*> free{library, "aclrtFree"};
  VendorCall<void**, size_t> allocate_host{library, "aclrtMallocHost"};
  VendorCall<void*> free_host{library, "aclrtFreeHost"};
  VendorCall<void*, size_t, const void*, size_t, int> copy{library, "aclrtMemcpy"};
  VendorCall<void*, uint64_t, uint32_t> register_host{library, "aclrtHostRegisterV2"};
  VendorCall<void*> unregister_host{library, "aclrtHostUnregister"};
  VendorCall<void**> create_stream{library, "aclrtCreateStream"};
  VendorCall<void*> destroy_stream{library, "aclrtDestroyStreamForce"};
  VendorCall<void*, int32_t> synchronize_stream{library, "aclrtSynchronizeStreamWithTimeout"};
  VendorCall<void*> abort_stream{library, "aclrtStreamAbort"};
  VendorCall<void*, size_t, const void*, size_t, int, void*> queue_copy{library,
                                                                        "aclrtMemcpyAsync"};
  VendorCall<void*, size_t, int32_t, size_t, void*> queue_fill{library, "aclrtMemsetAsync"};

  VendorCall<int32_t*> bare_tgid{library, "aclrtDeviceGetBareTgid"};
  VendorCall<void*, size_t, char*, size_t, uint64_t> export_key{library, "aclrtIpcMemGetExportKey"};
  VendorCall<const char*, int32_t*, size_t> allow_importers{library, "aclrtIpcMemSetImportPid"};
  VendorCall<void**, const char*, uint64_t> import_key{library, "aclrtIpcMemImportByKey"};
  VendorCall<const char*> close_key{library, "aclrtIpcMemClose"};
  VendorCall<void**, size_t, const PhysicalMemory*, uint64_t> allocate_handle{
      library, "aclrtMallocPhysical"};
  VendorCall<void*, void**> retain_handle{library, "aclrtMemRetainAllocationHandle"};
  VendorCall<void*> free_handle{library, "aclrtFreePhysical"};
  VendorCall<void*, int, uint64_t, uint64_t*> export_handle{library,
                                                            "aclrtMemExportToShareableHandle"};
  VendorCall<uint64_t, int32_t*, size_t> allow_handle_importers{library,
                                                                "aclrtMemSetPidToShareableHandle"};
  VendorCall<uint64_t, int32_t, void**> import_handle{library, "aclrtMemImportFromShareableHandle"};
  VendorCall<void**, size_t, size_t, void*, uint64_t> reserve_address{library,
                                                                      "aclrtReserveMemAddress"};
  VendorCall<void*> release_address{library, "aclrtReleaseMemAddress"};
  VendorCall<void*, size_t, size_t, void*, uint64_t> map{library, "aclrtMapMem"};
  VendorCall<void*> unmap{library, "aclrtUnmapMem"};

  VendorCall<const void*, PointerAttributes*> pointer_attributes{library,
                                                                 "aclrtPointerGetAttributes"};
  // CANN 9.0 is the first to have this.
  VendorCall<void*, void**, size_t*> address_range{library, "aclrtMemGetAddressRange"};
};

template <typename... Arguments>
absl::Status VendorCall<Arguments...>::operator()(Arguments... arguments) const {
  return VendorStatus(name, function ? function(arguments...) : VendorAcl::kNotSupported);
}

// A context for each device, made on first use, and its streams. Any thread may call it.
class VendorContexts {
 public:
  explicit VendorContexts(const VendorAcl& acl) : acl_(acl) {}
  VendorContexts(const VendorContexts&) = delete;
  VendorContexts& operator=(const VendorContexts&) = delete;
  ~VendorContexts();

  // Makes the device's context current in this thread.
  absl::Status Enter(int device);
  // Both need the device's context to be current. A stream comes back idle, or not at all.
  absl::StatusOr<void*> BorrowStream(int device);
  void ReturnStream(int device, void* stream);

 private:
  const VendorAcl& acl_;
  base::Mutex mutex_;
  std::map<int, void*> contexts_ ABSL_GUARDED_BY(mutex_);
  std::multimap<int, void*> idle_streams_ ABSL_GUARDED_BY(mutex_);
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
