// Work that goes on after the call that started it. session.h lists the error codes.

#ifndef NPULINK_OPERATION_H_
#define NPULINK_OPERATION_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"

namespace npulink {

namespace internal {
class OperationState;
}

// A cheap handle: copies name the same work, which goes on when the last of them is gone. It ends
// exactly once, by its time-out at the latest. It is then fenced, unless the result is kDataLoss.
class Operation {
 public:
  // The result; or nothing, if it has not ended within `patience`, which may be zero.
  std::optional<absl::Status> Await(std::chrono::milliseconds patience) const;
  absl::Status Wait() const;

  // Ends it as kCancelled, unless it has ended already, and gives its result. The link stays
  // usable. Only a push needs an answer from the peer, and is unfenced after half a second without
  // one.
  absl::Status Cancel() const;
  // The same without the wait, so that many can be cancelled in the time of one.
  void RequestCancel() const;

  // Calls `handler` once with the result: here and now if there is one, else on a thread of the
  // library. It must be quick, and must neither wait for an operation nor cancel one.
  void OnEnd(std::function<void(const absl::Status&)> handler) const;

 protected:
  friend class Endpoint;
  explicit Operation(std::shared_ptr<internal::OperationState> state) : state_(std::move(state)) {}

  internal::OperationState& state() const { return *state_; }

 private:
  std::shared_ptr<internal::OperationState> state_;
};

}  // namespace npulink

#endif  // NPULINK_OPERATION_H_
