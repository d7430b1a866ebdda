// Work that goes on after the call that started it. session.h lists the error codes.

#ifndef NPULINK_OPERATION_H_
#define NPULINK_OPERATION_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "npulink/detail.h"

namespace npulink {

// A cheap handle: copies name the same work, which goes on when the last of them is gone. It ends
// exactly once, by its time-out at the latest. It is then fenced, unless the result is kDataLoss.
class Operation {
 public:
  // The result; or nothing, if it has not ended within `patience`, which may be zero.
  std::optional<absl::Status> Await(std::chrono::milliseconds patience) const;
  absl::Status Wait() const { return detail::Take(npulink_operation_wait(handle())); }

  // Ends it as kCancelled, unless it has ended already, and gives its result. The link stays
  // usable. Only a push needs an answer from the peer, and is unfenced after half a second without
  // one.
  absl::Status Cancel() const;
  // The same without the wait, so that many can be cancelled in the time of one.
  void RequestCancel() const { npulink_operation_request_cancel(handle()); }

  // Calls `handler` once with the result: here and now if there is one, else on a thread of the
  // library. It must be quick. It may start operations, but neither wait for one nor cancel one.
  void OnEnd(std::function<void(const absl::Status&)> handler) const;

  // This is what a claim that is done has got with its blocks, and is otherwise empty.
  std::string payload() const {
    return std::string(detail::View(npulink_operation_payload(handle())));
  }

  // The C API's handle lasts as long as any copy of this.
  npulink_operation* handle() const { return handle_.get(); }

  // Takes the handle over.
  explicit Operation(npulink_operation* handle) : handle_(handle, npulink_operation_release) {}

 private:
  std::shared_ptr<npulink_operation> handle_;
};

inline std::optional<absl::Status> Operation::Await(std::chrono::milliseconds patience) const {
  npulink_error* result = nullptr;
  if (!npulink_operation_await(handle(), patience.count(), &result)) return std::nullopt;
  return detail::Take(result);
}

inline absl::Status Operation::Cancel() const {
  RequestCancel();
  return Wait();
}

inline void Operation::OnEnd(std::function<void(const absl::Status&)> handler) const {
  using Handler = decltype(handler);
  const auto run = [](void* data, const npulink_error* error) noexcept {
    (*std::unique_ptr<Handler>(static_cast<Handler*>(data)))(detail::ToStatus(error));
  };
  npulink_operation_on_end(handle(), run, new Handler(std::move(handler)));
}

}  // namespace npulink

#endif  // NPULINK_OPERATION_H_
