#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "client/core/api/boundary.h"
#include "proto/versions.h"

struct npulink_error {
  int code = NPULINK_UNKNOWN;
  std::string message;
  std::vector<std::pair<std::string, std::string>> details;
};

namespace npulink::internal {

npulink_error* OutOfMemory() {
  // The text is short enough for the string to hold it in itself.
  static npulink_error error{NPULINK_RESOURCE_EXHAUSTED, "out of memory"};
  return &error;
}

extern "C" {

const char* npulink_version() { return Release().data(); }

npulink_error* npulink_error_new(int code, npulink_text message) try {
  if (code == NPULINK_OK) return nullptr;
  return new npulink_error{code, absl::StrReplaceAll(View(message), {{{"\0", 1}, "\\x00"}})};
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

int npulink_error_code(const npulink_error* error) {
  return error != nullptr ? error->code : NPULINK_OK;
}

const char* npulink_error_message(const npulink_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void npulink_error_free(npulink_error* error) {
  if (error != OutOfMemory()) delete error;
}

void npulink_error_add_detail(npulink_error* error, npulink_text name, npulink_text value) {
  if (error != nullptr && error != OutOfMemory())
    error->details.emplace_back(View(name), View(value));
}

bool npulink_error_detail(const npulink_error* error, size_t index, npulink_text* name,
                          npulink_text* value) {
  if (error == nullptr || index >= error->details.size()) return false;
  *name = detail::Text(error->details[index].first);
  *value = detail::Text(error->details[index].second);
  return true;
}

}  // extern "C"

}  // namespace npulink::internal
