#include "driver/ascend/vendor_acl.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::driver {
namespace {

constexpr int kRepeatedInit = 100002;
constexpr int kOutOfDeviceMemory = 207001;

constexpr std::array kRuntimeNames = {"libacl_rt.so", "libascendcl.so"};
constexpr char kUsualCannHome[] = "/usr/local/Ascend/ascend-toolkit/latest";
// client/cann/acl/init.cc defines it.
constexpr char kOwnAclMarker[] = "aclNpulinkLookAlike";

std::atomic<bool> loaded_by_application = false;
std::atomic<const char* (*)()> recent_error = nullptr;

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
    if (const auto loaded = OpenRuntime(name, RTLD_NOLOAD); loaded.ok()) {
      loaded_by_application = true;
      return *loaded;
    }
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

absl::StatusOr<VendorAcl> LoadRuntime() {
  ASSIGN_OR_RETURN(void* const library, FindRuntime());
  VendorAcl acl{.library = library};
  recent_error = reinterpret_cast<const char* (*)()>(dlsym(library, "aclGetRecentErrMsg"));
  const VendorCall<const char*> init{library, "aclInit"};
  const VendorCall<uint32_t*> device_count{library, "aclrtGetDeviceCount"};
  // CANN 9.1 added the first. The second takes the same ids, despite its name.
  const VendorCall<int32_t, int32_t*> by_user_id{library, "aclrtGetPhyDevIdByUserDevId"};
  const VendorCall<int32_t, int32_t*> by_logic_id{library, "aclrtGetPhyDevIdByLogicDevId"};
  if (Dl_info file{}; dladdr(reinterpret_cast<void*>(init.function), &file) != 0) {
    const absl::string_view path = file.dli_fname;
    acl.folder = std::string(path.substr(0, path.rfind('/')));
  }

  const int code = init.function != nullptr ? init.function(nullptr) : VendorAcl::kNotSupported;
  if (code != kRepeatedInit) RETURN_IF_ERROR(VendorStatus(init.name, code));
  uint32_t count = 0;
  RETURN_IF_ERROR(device_count(&count));
  for (int32_t device = 0; device < static_cast<int32_t>(count); ++device) {
    int32_t* const physical_id = &acl.physical_ids.emplace_back();
    const absl::Status found = by_user_id(device, physical_id);
    RETURN_IF_ERROR(absl::IsUnimplemented(found) ? by_logic_id(device, physical_id) : found);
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
  const auto ask = recent_error.load();
  const absl::string_view account =
      absl::StripAsciiWhitespace(absl::NullSafeStringView(ask != nullptr ? ask() : nullptr));
  return absl::InternalError(absl::StrCat(call, " failed with ACL error ", code,
                                          account.empty() ? "" : ": ",
                                          base::Printable(account.substr(0, 500))));
}

absl::StatusOr<const VendorAcl*> VendorAcl::Get() {
  static const auto& loaded = *new absl::StatusOr<VendorAcl>(LoadRuntime());
  if (!loaded.ok()) return loaded.status();
  return &*loaded;
}

bool VendorAcl::LoadedByApplication() { return loaded_by_application; }

absl::StatusOr<int> VendorAcl::DeviceWith(int physical_id) const {
  const auto found = std::ranges::find(physical_ids, physical_id);
  if (found != physical_ids.end()) return static_cast<int>(found - physical_ids.begin());
  return absl::InvalidArgumentError(absl::StrCat(
      "the ACL runtime shows no device with physical id ", physical_id,
      "; it shows: ", absl::StrJoin(physical_ids, ", "), "; check ASCEND_RT_VISIBLE_DEVICES"));
}

VendorContexts::~VendorContexts() {
  const KeepVendorContext keep(acl_);
  for (const auto& [device, stream] : idle_streams_) {
    if (acl_.set_context(contexts_.at(device)).ok()) acl_.destroy_stream(stream).IgnoreError();
  }
  for (const auto& [device, context] : contexts_) acl_.destroy_context(context).IgnoreError();
}

absl::Status VendorContexts::Enter(int device) {
  const base::Lock lock(mutex_);
  if (const auto found = contexts_.find(device); found != contexts_.end()) {
    return acl_.set_context(found->second);
  }
  void* context = nullptr;
  if (const absl::Status failure = acl_.create_context(&context, device); !failure.ok()) {
    return {failure.code(), absl::StrCat("cannot open device ", device, ": ", failure.message(),
                                         "; a card serves one mount namespace at a time, besides "
                                         "the host's and privileged ones")};
  }
  contexts_[device] = context;
  return absl::OkStatus();
}

absl::StatusOr<void*> VendorContexts::BorrowStream(int device) {
  base::Lock lock(mutex_);
  if (const auto idle = idle_streams_.extract(device)) return idle.mapped();
  lock.unlock();
  void* stream = nullptr;
  RETURN_IF_ERROR(acl_.create_stream(&stream));
  return stream;
}

void VendorContexts::ReturnStream(int device, void* stream) {
  // A card has 1,984 streams for all of its processes.
  constexpr size_t kMostIdle = 8;
  base::Lock lock(mutex_);
  if (idle_streams_.count(device) < kMostIdle) {
    idle_streams_.emplace(device, stream);
    return;
  }
  lock.unlock();
  acl_.destroy_stream(stream).IgnoreError();
}

}  // namespace npulink::driver
