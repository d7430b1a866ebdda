// The C API's calls on an operation.

#include <algorithm>

#include "client/core/api/boundary.h"

namespace npulink::internal {

extern "C" {

bool npulink_operation_await(npulink_operation* operation, int64_t patience_ms,
                             npulink_error** result) {
  // No operation lasts longer.
  constexpr int64_t kLongestMs = int64_t{2} << 32;
  bool ended = true;
  *result = Serve({operation}, [&] {
    const milliseconds patience(std::clamp<int64_t>(patience_ms, 0, kLongestMs));
    std::optional<absl::Status> outcome = operation->state->Await(Clock::now() + patience);
    ended = outcome.has_value();
    return std::move(outcome).value_or(absl::OkStatus());
  });
  return ended;
}

npulink_error* npulink_operation_wait(npulink_operation* operation) {
  npulink_error* result = nullptr;
  while (!npulink_operation_await(operation, NPULINK_FOREVER, &result)) {
  }
  return result;
}

void npulink_operation_request_cancel(npulink_operation* operation) {
  if (operation != nullptr && !InForkedChild()) operation->state->RequestCancel();
}

void npulink_operation_on_end(npulink_operation* operation, npulink_handler handler, void* data) {
  const detail::Error refusal(Serve({operation}, [&] {
    operation->state->AddHandler([handler, data](const absl::Status& result) {
      handler(data, detail::ToError(result).get());
    });
    return absl::OkStatus();
  }));
  if (refusal != nullptr) handler(data, refusal.get());
}

npulink_text npulink_operation_payload(npulink_operation* operation) {
  return detail::Text(operation == nullptr || InForkedChild() ? "" : operation->state->payload());
}

void npulink_operation_release(npulink_operation* operation) { delete operation; }

}  // extern "C"

}  // namespace npulink::internal
