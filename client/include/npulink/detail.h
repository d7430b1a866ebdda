// What the C++ headers share to call the C API. Programs do not use it themselves.

#ifndef NPULINK_DETAIL_H_
#define NPULINK_DETAIL_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/string_view.h"
#include "npulink/npulink.h"

namespace npulink::detail {

struct FreeError {
  void operator()(npulink_error* error) const { npulink_error_free(error); }
};
using Error = std::unique_ptr<npulink_error, FreeError>;

inline npulink_text Text(absl::string_view text) { return {text.data(), text.size()}; }
inline absl::string_view View(npulink_text text) { return {text.data, text.length}; }

inline uint32_t Flag(bool set, uint32_t flag) { return set ? flag : 0; }

inline absl::Status ToStatus(const npulink_error* error) {
  if (error == nullptr) return absl::OkStatus();
  absl::Status status(static_cast<absl::StatusCode>(npulink_error_code(error)),
                      npulink_error_message(error));
  npulink_text name{};
  npulink_text value{};
  for (size_t i = 0; npulink_error_detail(error, i, &name, &value); ++i) {
    status.SetPayload(View(name), absl::Cord(View(value)));
  }
  return status;
}

inline Error ToError(const absl::Status& status) {
  if (status.ok()) return nullptr;
  Error error(npulink_error_new(static_cast<int>(status.code()), Text(status.message())));
  status.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    npulink_error_add_detail(error.get(), Text(name), Text(std::string(value)));
  });
  return error;
}

// Takes the error over.
inline absl::Status Take(npulink_error* error) {
  return error == nullptr ? absl::OkStatus() : ToStatus(Error(error).get());
}

// Calls a function whose last parameter is its output, and makes a Result of that.
template <typename Result, typename Output = Result, typename Function, typename... Arguments>
absl::StatusOr<Result> Get(Function function, Arguments... arguments) {
  Output output{};
  if (npulink_error* const error = function(arguments..., &output)) return Take(error);
  return Result(output);
}

template <typename T>
void Dispose(void* data) {
  delete static_cast<T*>(data);
}

}  // namespace npulink::detail

#endif  // NPULINK_DETAIL_H_
