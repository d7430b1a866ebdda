// Makes links: channels that one end dials by name, each filed under the other end's cluster id.
// A target without a name is looked up in the directory.

#ifndef NPULINK_DAEMON_LINK_LINKER_H_
#define NPULINK_DAEMON_LINK_LINKER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/types/span.h"
#include "daemon/channel/arbiter.h"
#include "daemon/channel/channel_table.h"
#include "daemon/endpoint/directory.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/link/batch.h"
#include "daemon/peer/peer_table.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Linker : public Peer::Observer {
 public:
  Linker(driver::Executor& control, PeerTable& peers, ChannelTable& channels, Arbiter& arbiter,
         const NameTable& names, const Directory& directory);

  void Link(Endpoint& endpoint, absl::Span<const LinkTarget> targets,
            std::chrono::milliseconds timeout, Batch::Done done);

 private:
  struct Attempt {
    std::shared_ptr<Batch> batch;
    size_t index = 0;
    Endpoint* endpoint = nullptr;
    std::weak_ptr<void> endpoint_life;
    // If the name is to be looked up.
    std::optional<uint64_t> cluster_id;
    std::string name;
    driver::Clock::time_point deadline;
    // The answer to the present try, once it has come.
    std::optional<v1::Accept> accept;
    bool replacing = false;
    // This says whether the cluster description had no daemon for the name at the last try.
    bool unlisted = false;
    // This pause came before the present try.
    std::chrono::milliseconds pause{};
    driver::Timer next_try;
  };

  void Try(Attempt attempt);
  // Returns the id of the connecting channel.
  absl::StatusOr<uint64_t> Begin(Endpoint& endpoint, Attempt& attempt);
  // Fills in the attempt's name.
  absl::StatusOr<std::shared_ptr<Peer>> Resolve(Attempt& attempt);
  // The result is what another wait may take of the attempt's time, so that its own verdict still
  // comes in time.
  driver::Clock::duration PatienceOf(const Attempt& attempt) const;
  void SendDial(const Channel& channel, const Attempt& attempt, uint64_t replaces) const;
  // Files the channel of an attempt that was accepted, or gives it up, or waits to know which.
  void Complete(uint64_t id);
  // Goes on to Complete if `verdict` is success, and else gives the channel up.
  void Decide(uint64_t id, const absl::Status& verdict);
  void OnChange(const Channel& channel);
  void Settle(uint64_t channel, const absl::Status& result);
  // Notes the result, and tries again if discovery may yet change it.
  void Conclude(Attempt attempt, const absl::Status& result);
  void Expire(const Batch* batch, std::chrono::milliseconds timeout);

  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;
  void OnDial(Peer& peer, const v1::Dial& dial);
  void OnAccept(Peer& peer, const v1::Accept& accept);
  void OnRefuse(Peer& peer, const v1::Refuse& refuse);

  driver::Executor& control_;
  PeerTable& peers_;
  ChannelTable& channels_;
  Arbiter& arbiter_;
  const NameTable& names_;
  const Directory& directory_;
  // The entries go by the id of the connecting channel.
  std::map<uint64_t, Attempt> attempts_;
  // Between two tries, by batch and index.
  std::map<std::pair<const Batch*, size_t>, Attempt> waiting_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_LINKER_H_
