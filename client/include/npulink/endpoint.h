// One party to transfers: its name, its memory and its links. session.h lists the error codes.

#ifndef NPULINK_ENDPOINT_H_
#define NPULINK_ENDPOINT_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "npulink/channel.h"
#include "npulink/hand_over.h"
#include "npulink/operation.h"
#include "npulink/selection.h"
#include "npulink/session.h"

namespace npulink {

namespace internal {
class Mailbox;
struct TaskSpec;
}  // namespace internal

struct EndpointOptions {
  int device = 0;
  // What linked peers call this endpoint.
  uint64_t cluster_id = 0;
  // `ip:port` or `[ipv6]:port` on this node, for others to link to; or empty. No port is bound.
  std::string name;
  // For its own transfers whose destination has a byte twice: in place of a refusal, the pieces
  // land one after the other, which is slower.
  bool last_piece_wins = false;
};

// Equal tensors of `blocks` blocks each, in any memory of this process.
struct CacheLayout {
  std::vector<void*> tensors;
  uint64_t blocks = 0;
  uint64_t block_bytes = 0;
  // Whole blocks move between two caches that both declare this only if the two agree, in all but
  // `layers`.
  std::optional<KvLayout> contents;
  // Without this, peers reach it only through offers.
  bool remote_accessible = true;
  // This many bytes lie from the start of one block to that of the next. 0 means `block_bytes`.
  uint64_t block_stride = 0;
};

// With an empty name, the cluster id is looked up among the named endpoints of this node, and of
// all nodes if the daemon runs with --etcd. Link then waits for one that is not there yet, and
// refuses an id that several have with kFailedPrecondition.
struct LinkTarget {
  uint64_t cluster_id = 0;
  std::string name;
  // For Unlink, unless it is 0: the only link that is meant.
  ChannelId link{};
};

struct LinkResult {
  absl::Status status;
  // With success or kAlreadyExists: the id that the peer reports, and the link.
  uint64_t cluster_id = 0;
  ChannelId link{};
};

// A cluster id stands for whichever link has it when a transfer starts. A ChannelId stands for one
// link or channel, and fails once that is gone; so work of several steps is to name that.
using Target = std::variant<uint64_t, ChannelId>;

struct StartOptions {
  std::chrono::milliseconds timeout{};
  // Both daemons hash what they read and write (XXH3). A difference gives kInternal.
  bool checksum = false;
};

enum class UnlinkMode {
  // Asks the endpoint at the target's name, or else the link's other end, to drop its end, then
  // drops this one. If it cannot be reached or does not answer, the result is kUnavailable and this
  // end stays.
  kBothEnds,
  // Drops this end alone, needs no name and never waits for the peer. Its end becomes faulted.
  kForce,
};

class Endpoint {
 public:
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Session& session,
                                                        const EndpointOptions& options);

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  // Closes it, unless that has been done.
  ~Endpoint();

  // Forces its links and channels closed, frees its name, and fences and unregisters its memory.
  // Calls that are under way fail, and so do later ones. Every call of this, from whichever thread,
  // returns only when the memory is fenced, or else with kDataLoss.
  absl::Status Close();

  // Takes another name, or none. Refused while the endpoint has a link in any state.
  absl::Status Rename(const std::string& name);

  // Lets this endpoint's transfers, and its peers', reach the memory, also over existing links.
  // The memory stays the caller's, and must stay mapped until it is unregistered.
  absl::Status RegisterCache(uint64_t id, const CacheLayout& layout);
  absl::StatusOr<RegionId> RegisterRegion(void* address, size_t bytes);

  // Cancel the transfers that use the memory, and return when it is fenced. An unknown id is fine.
  absl::Status UnregisterCache(uint64_t id);
  absl::Status UnregisterRegion(RegionId id);

  // Links to all targets at once, and returns a result for each. A link is filed under the cluster
  // id that the peer reports, replaces a faulted or suspended one, and serves both ends. It is
  // refused with kFailedPrecondition if either end has a ready link to another endpoint with the
  // other's id.
  std::vector<LinkResult> LinkAll(absl::Span<const LinkTarget> targets,
                                  std::chrono::milliseconds timeout);
  // The same, with only the statuses.
  std::vector<absl::Status> Link(absl::Span<const LinkTarget> targets,
                                 std::chrono::milliseconds timeout);
  // The same for one name, which gives that cluster id. It is no error if the link exists.
  absl::StatusOr<uint64_t> LinkTo(const std::string& name, std::chrono::milliseconds timeout);

  // The link or channel that the target stands for now, or the error that a transfer would get. It
  // asks no peer.
  absl::StatusOr<ChannelId> Resolve(Target target, std::chrono::milliseconds timeout);
  // Waits, up to the time-out, for this endpoint's transfers on the link that are making progress,
  // and cancels stalled ones at once. Unlinking what is not linked succeeds.
  std::vector<absl::Status> Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                   std::chrono::milliseconds timeout);

  // Opens all or none, and returns at once. The daemons join each with its other end in the
  // background, if that comes within the time-out. Session asks about them and closes them, and
  // streams carry their transfers.
  absl::StatusOr<std::vector<ChannelId>> OpenChannels(absl::Span<const ChannelOptions> channels,
                                                      std::chrono::milliseconds timeout);
  // Whether a transfer on the channel could reach these bytes of the other end. Moves none.
  absl::Status CheckRemote(ChannelId channel, Range range, std::chrono::milliseconds timeout);

  // Block until every byte is in place or the transfer is fenced. Both selections are checked
  // before any byte moves. After any other error, the destination's bytes are undefined.
  absl::Status Pull(Target target, const Selection& remote_source,
                    const Selection& local_destination, std::chrono::milliseconds timeout);
  absl::Status Push(Target target, const Selection& local_source,
                    const Selection& remote_destination, std::chrono::milliseconds timeout);
  // Within this endpoint. The selections must not overlap.
  absl::Status Copy(const Selection& source, const Selection& destination,
                    std::chrono::milliseconds timeout);

  // These return at once, unless the session's queue is full. A wrong selection or a missing link
  // is the operation's result.
  absl::StatusOr<Operation> StartPull(Target target, const Selection& remote_source,
                                      const Selection& local_destination,
                                      const StartOptions& options);
  absl::StatusOr<Operation> StartPush(Target target, const Selection& local_source,
                                      const Selection& remote_destination,
                                      const StartOptions& options);

  // Either may come first; see hand_over.h. What is wrong with the options alone is refused here.
  // kResourceExhausted if the session has too many under way.
  absl::StatusOr<Offer> StartOffer(const OfferOptions& options);
  absl::StatusOr<Operation> StartClaim(const ClaimOptions& options);

 private:
  friend class Stream;
  friend class internal::Mailbox;

  Endpoint(std::shared_ptr<internal::SessionImpl> impl, uint32_t id, bool last_piece_wins);

  absl::Status CheckOpen() const;
  absl::Status Run(internal::TaskSpec transfer, std::chrono::milliseconds timeout,
                   std::string* reply = nullptr);
  absl::StatusOr<Operation> Start(internal::TaskSpec transfer, const StartOptions& options);

  std::shared_ptr<internal::SessionImpl> impl_;
  uint32_t id_;
  // Those that all its transfers have.
  uint8_t task_flags_;
  std::atomic<bool> closed_ = false;
};

}  // namespace npulink

#endif  // NPULINK_ENDPOINT_H_
