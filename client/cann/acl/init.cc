#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "acl/acl.h"
#include "client/cann/acl/arguments.h"
#include "proto/base/text.h"

namespace npulink::acl {
namespace {

constexpr uintmax_t kLargestConfigBytes = 16 << 20;

absl::Status CheckConfig(const char* path) {
  const auto refuse = [&](absl::string_view cause) {
    return Error(ACL_ERROR_INVALID_FILE, absl::StrCat(base::Printable(path), ": ", cause));
  };
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return refuse(error.message());
  if (size > kLargestConfigBytes) return refuse("it is larger than 16 MiB");
  std::string text(size, '\0');
  if (!std::ifstream(path).read(text.data(), static_cast<std::streamsize>(size))) {
    return refuse("it cannot be read");
  }
  rapidjson::StringStream input(text.c_str());
  rapidjson::BaseReaderHandler<> ignored;
  const rapidjson::ParseResult result =
      rapidjson::Reader().Parse<rapidjson::kParseIterativeFlag>(input, ignored);
  if (!result.IsError() || result.Code() == rapidjson::kParseErrorDocumentEmpty) {
    return absl::OkStatus();
  }
  return refuse(absl::StrCat("it is not JSON at byte ", result.Offset(), ": ",
                             rapidjson::GetParseError_En(result.Code())));
}

}  // namespace

extern "C" {

// By this the ascend driver tells this library from the vendor's, whose names it has.
void aclNpulinkLookAlike() {}

aclError aclInit(const char* configPath) {
  return Call(__func__, [&]() -> absl::Status {
    std::atomic<cann::Phase>& phase = cann::Runtime::Get().phase;
    if (phase != cann::Phase::kInitialized && configPath != nullptr && *configPath != '\0') {
      RETURN_IF_ERROR(CheckConfig(configPath));
    }
    if (phase.exchange(cann::Phase::kInitialized) != cann::Phase::kInitialized) {
      return absl::OkStatus();
    }
    return Error(ACL_ERROR_REPEAT_INITIALIZE, "ACL is initialised already");
  });
}

aclError aclFinalize() {
  if (cann::Runtime::Get().phase.exchange(cann::Phase::kFinalized) != cann::Phase::kFinalized) {
    return ACL_SUCCESS;
  }
  return Report(__func__, Error(ACL_ERROR_REPEAT_FINALIZE, "ACL is finalised already"));
}

}  // extern "C"
}  // namespace npulink::acl
