// Tries real transfers with a daemon that may have no client, and answers other daemons' probes.
//
// Each daemon makes a scratch end, and the two are joined by an ordinary channel. The caller times
// some tiny pulls, and pulls the pattern that the other wrote. Then, a few times, it pushes a new
// pattern and pulls it back. It compares every byte of each large pull.

#ifndef NPULINK_DAEMON_ADMIN_PROBER_H_
#define NPULINK_DAEMON_ADMIN_PROBER_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "daemon/admin/scratch_end.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Prober : public Peer::Observer {
 public:
  static constexpr std::chrono::seconds kLongestProbe{30};

  using Done = absl::AnyInvocable<void(absl::StatusOr<v1::ProbeSpeed>)>;

  explicit Prober(const Session::Context& context);

  // `done` runs once, within the time-out, and perhaps inside this call.
  void Probe(const std::shared_ptr<Peer>& peer, uid_t user, std::chrono::milliseconds timeout,
             Done done);

 private:
  struct End {
    std::unique_ptr<ScratchEnd> scratch;
    driver::Timer deadline;
    // The rest only at the end that called.
    Done done;
    uint64_t seed = 0;
    // This says how long each transfer so far took.
    std::vector<driver::Clock::duration> times;
  };

  absl::StatusOr<Channel*> Open(std::shared_ptr<Peer> peer, uid_t user, bool calls,
                                std::chrono::milliseconds life);
  void Answer(Peer& peer, const v1::ProbeCall& call);
  void StartNext(Channel& channel);
  void OnTransferred(uint64_t id, driver::Clock::duration took, absl::Status result);
  // An end that is gone is fine.
  void Finish(uint64_t id, const absl::Status& result);

  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;

  const Session::Context context_;
  // The entries go by the id of their channel.
  std::map<uint64_t, End> ends_;
  // When the latest ends were made.
  std::deque<driver::Clock::time_point> recent_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ADMIN_PROBER_H_
