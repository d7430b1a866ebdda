// A session's two sockets to one run of the daemon. Thread-safe.

#ifndef NPULINK_CLIENT_CORE_LINE_H_
#define NPULINK_CLIENT_CORE_LINE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/control.h"
#include "client/core/fork_guard.h"
#include "client/core/silence.h"
#include "proto/ipc/unique_fd.h"

namespace npulink::internal {

// Never 0.
absl::StatusOr<uint64_t> RandomId();

// Escapes all but printable ASCII, since a message with a string that is not UTF-8 is refused
// whole.
std::string WireText(const std::string& text);

// What becomes of the work that was under way when the daemon at `socket` went.
absl::Status DaemonEnded(const std::string& socket);

// For a call that is not even made, because the daemon has not answered those before it.
absl::Status EarlierCallUnanswered();

class Line {
 public:
  // Does not block.
  static absl::StatusOr<std::shared_ptr<const Line>> Connect(const std::string& socket);

  // For calls that need no session.
  const Control& control() const { return *control_; }
  // Calls a method in this session's name.
  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::Message& response,
                    std::chrono::milliseconds timeout = kControlTimeout) const {
    request.set_session(token_);
    absl::Status status = Explain(control_->Call(request, response, timeout));
    if (!absl::IsDeadlineExceeded(status)) silence_.NoteAnswer();
    return status;
  }

  // The same, as one step of what may be a long clean-up.
  template <typename Request>
  absl::Status CallToRelease(Request& request, google::protobuf::Message& response,
                             std::chrono::milliseconds timeout) const {
    return silence_.Bound(timeout, [&](Deadline deadline) {
      if (Clock::now() >= deadline && !HasEnded()) return EarlierCallUnanswered();
      return Call(request, response, TimeLeft(deadline));
    });
  }

  Silence& silence() const { return silence_; }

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
  Line(std::unique_ptr<Control> control, ipc::UniqueFd descriptors, uint64_t token);

  // Puts the daemon's death in place of whatever gRPC made of it.
  absl::Status Explain(absl::Status status) const;

  const std::unique_ptr<Control> control_;
  const ipc::UniqueFd descriptors_;
  // A child's copy would hide this process's exec from the daemon.
  const ClosedInChildren closed_in_children_;
  const uint64_t token_;
  Silence& silence_ = Silence::Of(control_->socket());
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_LINE_H_
