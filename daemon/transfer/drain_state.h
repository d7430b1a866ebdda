// What a daemon that drains lets begin. Nothing that has begun passes here again.

#ifndef NPULINK_DAEMON_TRANSFER_DRAIN_STATE_H_
#define NPULINK_DAEMON_TRANSFER_DRAIN_STATE_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace npulink::daemon {

// Any thread may use the object. While it is open, a check is one load of a word that nobody
// writes.
class DrainState {
 public:
  enum class State : uint8_t {
    kOpen,
    // The channels that there are still take new work.
    kClosing,
    kShut,
  };

  State state() const { return state_; }
  // The node is for refusals to name.
  void Set(State state, int node_id) {
    node_id_ = node_id;
    state_ = state;
  }

  absl::Status AdmitChannel() const {
    return state_ == State::kOpen ? absl::OkStatus() : Refusal("link or channel");
  }
  absl::Status AdmitWork() {
    const State state = state_;
    if (state == State::kShut) return Refusal("transfer or hand-over");
    if (state == State::kClosing) used_ = true;
    return absl::OkStatus();
  }
  // This says whether work has begun, while it was closing, since the last call.
  bool TakeUse() { return used_.exchange(false); }

 private:
  absl::Status Refusal(const char* what) const {
    return absl::UnavailableError(absl::StrCat(
        "node ", node_id_.load(), " is draining and takes no new ", what, "; use another node"));
  }

  std::atomic<State> state_ = State::kOpen;
  std::atomic<int> node_id_ = 0;
  std::atomic<bool> used_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_DRAIN_STATE_H_
