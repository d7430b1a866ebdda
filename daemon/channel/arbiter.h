// Keeps a cluster id from standing for two live endpoints at once.
//
// An endpoint's tasks name their peers by cluster id, so a newcomer may take an id only if the
// channel that has it is no longer ready. Word of a death can trail the restarted process, so the
// daemon at the old channel's other end is asked before a newcomer is refused.

#ifndef NPULINK_DAEMON_CHANNEL_ARBITER_H_
#define NPULINK_DAEMON_CHANNEL_ARBITER_H_

#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "daemon/channel/channel_table.h"

namespace npulink::daemon {

// The object lives on the control loop. Callbacks run once, and never inside a call to it.
class Arbiter : public Peer::Observer {
 public:
  // Gets the other end if it is still there. kNotFound means that the channel is no longer ready,
  // and kDeadlineExceeded that its peer has not answered.
  using Answer = absl::AnyInvocable<void(const absl::StatusOr<v1::Party>&)>;
  // Gets success if the id's holder has gone, and else the reason to refuse the newcomer.
  using Verdict = absl::AnyInvocable<void(const absl::Status&)>;

  Arbiter(driver::Executor& control, ChannelTable& channels);

  // Lets a keyed channel hold the id for as long as it is ready, as every link does.
  void Hold(const Channel& channel, uint64_t cluster_id);

  // The result is false if the newcomer may have its id at this endpoint. Otherwise `verdict`
  // follows, and after a success the caller must ask again.
  bool Contest(const Endpoint& endpoint, const Peer& from, const v1::Party& newcomer,
               driver::Clock::duration patience, Verdict verdict);

  // Asks whether the other end of a ready channel is still there, and faults the channel if not.
  void Inquire(const Channel& channel, driver::Clock::duration patience, Answer answer);

 private:
  // A channel, and the number of a request about it.
  using InquiryKey = std::pair<uint64_t, uint64_t>;
  // An endpoint, a cluster id, and a keyed channel that holds it there.
  using Holder = std::tuple<const Endpoint*, uint64_t, uint64_t>;

  struct Inquiry {
    Answer answer;
    driver::Timer timer;
    bool concluded = false;
  };

  const Channel* RivalOf(const Endpoint& endpoint, const v1::Party& newcomer);
  void Conclude(InquiryKey key, absl::StatusOr<v1::Party> result);

  void OnChange(const Channel& channel);
  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnInquire(Peer& peer, const v1::Inquire& inquire);
  void OnInquired(const Peer& peer, const v1::Inquired& inquired);

  driver::Executor& control_;
  ChannelTable& channels_;
  std::set<Holder> holders_;
  // The id that each of those holds, by channel.
  std::map<uint64_t, uint64_t> held_ids_;
  std::map<InquiryKey, Inquiry> inquiries_;
  uint64_t last_request_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_ARBITER_H_
