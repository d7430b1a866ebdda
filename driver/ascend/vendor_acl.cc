#include "driver/ascend/vendor_acl.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr int kRepeatedInit = 100002;
constexpr int kOutOfDeviceMemory = 207001;

constexpr std::array kRuntimeNames = {"libacl_rt.so", "libascendcl.so"};
constexpr char kUsualCannHome[] = "/usr/local/Ascend/ascend-toolkit/latest";
// client/cann/acl/init.cc defines it.
constexpr char kOwnAclMarker[] = "aclNpulinkLookAlike";

absl::StatusOr<void*> OpenRuntime(const std::string& file, int flags) {
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  if (library == nullptr) {
    const char* const cause = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc's is per thread.
    return absl::NotFoundError(absl::NullSafeStringView(cause));
  }
  if (dlsym(library, kOwnAclMarker) == nullptr) return library;
  dlclose(library);
  return absl::NotFoundError(absl::StrCat(file, ": that is npulink's own ACL library"));
}

absl::StatusOr<void*> FindRuntime() {
  // An application's pointers mean something only to the copy that it has loaded.
  for (const char* name : kRuntimeNames) {
    if (const auto loaded = OpenRuntime(name, RTLD_NOLOAD); loaded.ok()) return *loaded;
  }
  const char* const home = secure_getenv("ASCEND_HOME_PATH");
  std::vector<std::string> failures;
  for (const std::string& folder :
       {std::string(), absl::StrCat(home != nullptr ? home : kUsualCannHome, "/lib64/")}) {
    for (const char* name : kRuntimeNames) {
      const absl::StatusOr<void*> library = OpenRuntime(folder + name, 0);
      if (library.ok()) return *library;
      failures.emplace_back(library.status().message());
    }
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the ascend driver needs CANN's ACL runtime; source CANN's set_env.sh, or set "
                   "ASCEND_HOME_PATH. It looked for: ",
                   absl::StrJoin(failures, "; ")));
}

template <typename... Calls>
void ResolveEach(void* library, Calls&... calls) {
  ((calls.function = reinterpret_cast<decltype(calls.function)>(dlsym(library, calls.name))), ...);
}

absl::StatusOr<VendorAcl> LoadRuntime() {
  ASSIGN_OR_RETURN(void* const library, FindRuntime());
  VendorAcl acl;
  VendorCall<const char*> init{"aclInit"};
  VendorCall<uint32_t*> device_count{"aclrtGetDeviceCount"};
  VendorCall<int32_t, int32_t*> physical_id{"aclrtGetPhyDevIdByUserDevId"};
  ResolveEach(library, init, device_count, physical_id, acl.set_device, acl.get_device,
              acl.create_context, acl.destroy_context, acl.set_context, acl.get_context,
              acl.can_access_peer, acl.enable_peer_access, acl.memory_info, acl.allocate, acl.free,
              acl.allocate_host, acl.free_host, acl.copy, acl.fill, acl.bare_tgid, acl.export_key,
              acl.allow_importers, acl.import_key, acl.close_key, acl.pointer_attributes,
              acl.address_range);

  const int code = init.function != nullptr ? init.function(nullptr) : VendorAcl::kNotSupported;
  if (code != kRepeatedInit) RETURN_IF_ERROR(VendorStatus(init.name, code));
  uint32_t count = 0;
  RETURN_IF_ERROR(device_count(&count));
  for (int32_t device = 0; device < static_cast<int32_t>(count); ++device) {
    RETURN_IF_ERROR(physical_id(device, &acl.physical_ids.emplace_back()));
  }
  if (auto* soc_name = reinterpret_cast<const char* (*)()>(dlsym(library, "aclrtGetSocName"))) {
    acl.soc_name = std::string(absl::NullSafeStringView(soc_name()));
  }
  return acl;
}

}  // namespace

absl::Status VendorStatus(const char* call, int code) {
  if (code == 0) return absl::OkStatus();
  if (code == VendorAcl::kNotSupported) {
    return absl::UnimplementedError(
        absl::StrCat("this CANN release, driver or product lacks ", call));
  }
  if (code == kOutOfDeviceMemory) {
    return absl::ResourceExhaustedError(absl::StrCat(call, " found too little free memory"));
  }
  return absl::InternalError(absl::StrCat(call, " failed with ACL error ", code));
}

absl::StatusOr<const VendorAcl*> VendorAcl::Get() {
  static const auto& loaded = *new absl::StatusOr<VendorAcl>(LoadRuntime());
  if (!loaded.ok()) return loaded.status();
  return &*loaded;
}

absl::StatusOr<int> VendorAcl::DeviceWith(int physical_id) const {
  const auto found = std::ranges::find(physical_ids, physical_id);
  if (found != physical_ids.end()) return static_cast<int>(found - physical_ids.begin());
  return absl::InvalidArgumentError(absl::StrCat(
      "the ACL runtime shows no device with physical id ", physical_id,
      "; it shows: ", absl::StrJoin(physical_ids, ", "), "; check ASCEND_RT_VISIBLE_DEVICES"));
}

VendorContexts::~VendorContexts() {
  const KeepVendorContext keep(acl_);
  for (const auto& [device, context] : contexts_) acl_.destroy_context(context).IgnoreError();
}

absl::Status VendorContexts::Enter(int device) {
  const base::Lock lock(mutex_);
  if (const auto found = contexts_.find(device); found != contexts_.end()) {
    return acl_.set_context(found->second);
  }
  void* context = nullptr;
  RETURN_IF_ERROR(acl_.create_context(&context, device));
  contexts_[device] = context;
  return absl::OkStatus();
}

}  // namespace npulink::driver
