// A session's two sockets to one run of the daemon. Any thread may call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_DAEMON_CONNECTION_H_
#define NPULINK_CLIENT_CORE_SESSION_DAEMON_CONNECTION_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/base/fork_guard.h"
#include "client/core/control/control.h"
#include "client/core/session/cleanup_budget.h"
#include "proto/base/unique_fd.h"

namespace npulink::internal {

// The result is never 0.
absl::StatusOr<uint64_t> RandomId();

// The result is what becomes of the work that was under way when the daemon at `socket` went.
absl::Status DaemonEnded(const std::string& socket);

// This is the error for a call that is not even made, because the daemon has not answered those
// before it.
absl::Status EarlierCallUnanswered();

class DaemonConnection {
 public:
  // Does not block.
  static absl::StatusOr<std::shared_ptr<const DaemonConnection>> Connect(const std::string& socket);

  // This is for calls that need no session.
  const Control& control() const { return *control_; }
  // Calls a method in this session's name.
  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::MessageLite& response,
                    std::chrono::milliseconds timeout = kControlTimeout) const {
    request.set_session(token_);
    absl::Status status = Explain(control_->Call(request, response, timeout));
    if (!absl::IsDeadlineExceeded(status)) cleanup_budget_.NoteAnswer();
    return status;
  }

  // The same, as one step of what may be a long clean-up.
  template <typename Request>
  absl::Status CallToRelease(Request& request, google::protobuf::MessageLite& response,
                             std::chrono::milliseconds timeout) const {
    return cleanup_budget_.Bound(timeout, [&](Deadline deadline) {
      if (Clock::now() >= deadline && !HasEnded()) return EarlierCallUnanswered();
      return Call(request, response, TimeLeft(deadline));
    });
  }

  CleanupBudget& cleanup_budget() const { return cleanup_budget_; }

  absl::Status SendForAttach(absl::Span<const int> descriptors) const;
  absl::Status SendSegment(uint64_t id, int memfd) const;

  // The session is over once the daemon has died or dropped it, or after End. The descriptor then
  // polls as hung up. A daemon that has ended a session touches neither its memory nor its ring.
  int end_fd() const { return descriptors_.get(); }
  bool HasEnded(std::chrono::milliseconds patience = {}) const;
  // Asks the daemon to end the session.
  void Leave() const;
  // The same, but it counts as ended at once, and calls that wait return.
  void End() const;

 private:
  DaemonConnection(std::unique_ptr<Control> control, base::UniqueFd descriptors, uint64_t token);

  // Puts the daemon's death in place of whatever gRPC made of it.
  absl::Status Explain(absl::Status status) const;

  const std::unique_ptr<Control> control_;
  const base::UniqueFd descriptors_;
  // A child's copy would hide this process's exec from the daemon.
  const ClosedInChildren closed_in_children_;
  const uint64_t token_;
  CleanupBudget& cleanup_budget_ = CleanupBudget::Of(control_->socket());
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_DAEMON_CONNECTION_H_
