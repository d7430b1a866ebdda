// One party to transfers: its name, its memory and its links. session.h lists the error codes.

#ifndef NPULINK_ENDPOINT_H_
#define NPULINK_ENDPOINT_H_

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

struct EndpointOptions {
  int device = 0;
  // This is what linked peers call this endpoint.
  uint64_t cluster_id = 0;
  // `ip:port` or `[ipv6]:port` on this node, for others to link to; or empty. No port is bound.
  std::string name;
  // With this, a destination of its own transfers may have a byte twice: the pieces then land one
  // after the other, which is slower.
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
  // Unless it is 0, this is the only link that Unlink means.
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
  ~Endpoint() { npulink_endpoint_release(handle_); }

  // Forces its links and channels closed, frees its name, and fences and unregisters its memory.
  // Calls that are under way fail, and so do later ones. Every call of this, from whichever thread,
  // returns only when the memory is fenced, or else with kDataLoss.
  absl::Status Close() { return detail::Take(npulink_endpoint_close(handle_)); }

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
  // This says whether a transfer on the channel could reach these bytes of the other end. Moves
  // none.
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

  // These three may come before or after the offer under the key. While a reservation lasts, the
  // offer's lease cannot run out; it ends with the offer's outcome, unless it is cancelled first.
  absl::StatusOr<Operation> StartReserve(Target source, const std::string& key,
                                         std::chrono::milliseconds timeout);
  // Gives up one claimant's turn at the source's offer, which ends with the last.
  absl::StatusOr<Operation> StartRelease(Target source, const std::string& key,
                                         std::chrono::milliseconds timeout);
  // Says that this end will not offer, so that claims fail at once. It does not wait.
  absl::Status Reject(const std::string& key);

  // The C API's handle lasts as long as this.
  npulink_endpoint* handle() const { return handle_; }

 private:
  explicit Endpoint(npulink_endpoint* handle) : handle_(handle) {}

  npulink_endpoint* const handle_;
};

namespace detail {

inline npulink_target ToC(const Target& target) {
  return {std::visit([](auto id) { return static_cast<uint64_t>(id); }, target),
          std::holds_alternative<ChannelId>(target)};
}

inline std::vector<npulink_link_target> ToC(absl::Span<const LinkTarget> targets) {
  std::vector<npulink_link_target> list;
  list.reserve(targets.size());
  for (const LinkTarget& target : targets) {
    list.push_back({sizeof(npulink_link_target), target.cluster_id, Text(target.name),
                    static_cast<uint64_t>(target.link)});
  }
  return list;
}

}  // namespace detail

inline absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Session& session,
                                                                const EndpointOptions& options) {
  const npulink_endpoint_options given{
      sizeof(given), options.cluster_id, detail::Text(options.name), options.device,
      detail::Flag(options.last_piece_wins, NPULINK_ENDPOINT_LAST_PIECE_WINS)};
  npulink_endpoint* handle = nullptr;
  if (auto* error = npulink_endpoint_open(session.handle(), &given, &handle))
    return detail::Take(error);
  return std::unique_ptr<Endpoint>(new Endpoint(handle));
}

inline absl::Status Endpoint::Rename(const std::string& name) {
  return detail::Take(npulink_endpoint_rename(handle_, detail::Text(name)));
}

inline absl::Status Endpoint::RegisterCache(uint64_t id, const CacheLayout& layout) {
  const npulink_kv_layout contents =
      layout.contents ? detail::ToC(*layout.contents) : npulink_kv_layout();
  const npulink_cache_layout given{
      sizeof(given),
      layout.tensors.data(),
      layout.tensors.size(),
      layout.blocks,
      layout.block_bytes,
      layout.block_stride,
      layout.contents ? &contents : nullptr,
      detail::Flag(!layout.remote_accessible, NPULINK_CACHE_OFFERS_ONLY)};
  return detail::Take(npulink_endpoint_register_cache(handle_, id, &given));
}

inline absl::StatusOr<RegionId> Endpoint::RegisterRegion(void* address, size_t bytes) {
  return detail::Get<RegionId, uint64_t>(npulink_endpoint_register_region, handle_, address, bytes);
}

inline absl::Status Endpoint::UnregisterCache(uint64_t id) {
  return detail::Take(npulink_endpoint_unregister_cache(handle_, id));
}

inline absl::Status Endpoint::UnregisterRegion(RegionId id) {
  return detail::Take(npulink_endpoint_unregister_region(handle_, static_cast<uint64_t>(id)));
}

inline std::vector<LinkResult> Endpoint::LinkAll(absl::Span<const LinkTarget> targets,
                                                 std::chrono::milliseconds timeout) {
  std::vector<npulink_link_result> given(targets.size());
  const absl::Status status = detail::Take(npulink_endpoint_link(
      handle_, detail::ToC(targets).data(), targets.size(), timeout.count(), given.data()));
  std::vector<LinkResult> results;
  results.reserve(given.size());
  for (const npulink_link_result& result : given) {
    results.push_back({status.ok() ? detail::Take(result.error) : status, result.cluster_id,
                       ChannelId{result.link}});
  }
  return results;
}

inline std::vector<absl::Status> Endpoint::Link(absl::Span<const LinkTarget> targets,
                                                std::chrono::milliseconds timeout) {
  std::vector<absl::Status> statuses;
  statuses.reserve(targets.size());
  for (LinkResult& result : LinkAll(targets, timeout)) statuses.push_back(std::move(result.status));
  return statuses;
}

inline absl::StatusOr<uint64_t> Endpoint::LinkTo(const std::string& name,
                                                 std::chrono::milliseconds timeout) {
  const LinkTarget target{0, name, {}};
  const LinkResult result = LinkAll({&target, 1}, timeout)[0];
  if (result.status.ok() || absl::IsAlreadyExists(result.status)) return result.cluster_id;
  return result.status;
}

inline absl::StatusOr<ChannelId> Endpoint::Resolve(Target target,
                                                   std::chrono::milliseconds timeout) {
  return detail::Get<ChannelId, uint64_t>(npulink_endpoint_resolve, handle_, detail::ToC(target),
                                          timeout.count());
}

inline std::vector<absl::Status> Endpoint::Unlink(absl::Span<const LinkTarget> targets,
                                                  UnlinkMode mode,
                                                  std::chrono::milliseconds timeout) {
  std::vector<npulink_error*> errors(targets.size());
  const absl::Status status = detail::Take(
      npulink_endpoint_unlink(handle_, detail::ToC(targets).data(), targets.size(),
                              mode == UnlinkMode::kForce, timeout.count(), errors.data()));
  std::vector<absl::Status> results;
  results.reserve(errors.size());
  for (npulink_error* error : errors) results.push_back(status.ok() ? detail::Take(error) : status);
  return results;
}

inline absl::StatusOr<std::vector<ChannelId>> Endpoint::OpenChannels(
    absl::Span<const ChannelOptions> channels, std::chrono::milliseconds timeout) {
  std::vector<npulink_channel_options> given;
  given.reserve(channels.size());
  for (const ChannelOptions& each : channels) {
    given.push_back(
        {sizeof(npulink_channel_options), detail::Text(each.key), detail::Text(each.remote_ip),
         each.regions ? reinterpret_cast<const uint64_t*>(each.regions->data()) : nullptr,
         each.regions ? each.regions->size() : 0, each.signals,
         detail::Flag(each.dials, NPULINK_CHANNEL_DIALS) |
             detail::Flag(each.holds_cluster_id, NPULINK_CHANNEL_HOLDS_CLUSTER_ID) |
             detail::Flag(each.regions.has_value(), NPULINK_CHANNEL_ONLY_REGIONS)});
  }
  std::vector<ChannelId> ids(channels.size());
  if (auto* error =
          npulink_endpoint_open_channels(handle_, given.data(), given.size(), timeout.count(),
                                         reinterpret_cast<uint64_t*>(ids.data()))) {
    return detail::Take(error);
  }
  return ids;
}

inline absl::Status Endpoint::CheckRemote(ChannelId channel, Range range,
                                          std::chrono::milliseconds timeout) {
  return detail::Take(npulink_endpoint_check_remote(
      handle_, static_cast<uint64_t>(channel), {range.address, range.length}, timeout.count()));
}

inline absl::Status Endpoint::Pull(Target target, const Selection& remote_source,
                                   const Selection& local_destination,
                                   std::chrono::milliseconds timeout) {
  const detail::CTransfer transfer(remote_source, local_destination, timeout);
  return detail::Take(npulink_endpoint_pull(handle_, detail::ToC(target), transfer.get()));
}

inline absl::Status Endpoint::Push(Target target, const Selection& local_source,
                                   const Selection& remote_destination,
                                   std::chrono::milliseconds timeout) {
  const detail::CTransfer transfer(local_source, remote_destination, timeout);
  return detail::Take(npulink_endpoint_push(handle_, detail::ToC(target), transfer.get()));
}

inline absl::Status Endpoint::Copy(const Selection& source, const Selection& destination,
                                   std::chrono::milliseconds timeout) {
  return detail::Take(
      npulink_endpoint_copy(handle_, detail::CTransfer(source, destination, timeout).get()));
}

inline absl::StatusOr<Operation> Endpoint::StartPull(Target target, const Selection& remote_source,
                                                     const Selection& local_destination,
                                                     const StartOptions& options) {
  const detail::CTransfer transfer(remote_source, local_destination, options.timeout,
                                   detail::Flag(options.checksum, NPULINK_TRANSFER_CHECKSUM));
  return detail::Get<Operation, npulink_operation*>(npulink_endpoint_start_pull, handle_,
                                                    detail::ToC(target), transfer.get());
}

inline absl::StatusOr<Operation> Endpoint::StartPush(Target target, const Selection& local_source,
                                                     const Selection& remote_destination,
                                                     const StartOptions& options) {
  const detail::CTransfer transfer(local_source, remote_destination, options.timeout,
                                   detail::Flag(options.checksum, NPULINK_TRANSFER_CHECKSUM));
  return detail::Get<Operation, npulink_operation*>(npulink_endpoint_start_push, handle_,
                                                    detail::ToC(target), transfer.get());
}

inline absl::StatusOr<Offer> Endpoint::StartOffer(const OfferOptions& options) {
  const detail::KvCaches caches(options);
  const npulink_offer_options given{
      sizeof(given),
      detail::Text(options.key),
      caches.list.data(),
      caches.list.size(),
      options.lease.count(),
      detail::Text(options.payload),
      options.claimants,
      options.ready_layers.value_or(0),
      detail::Flag(options.ready_layers.has_value(), NPULINK_OFFER_LAYER_BY_LAYER) |
          detail::Flag(options.growing, NPULINK_OFFER_GROWING)};
  return detail::Get<Offer, npulink_operation*>(npulink_endpoint_start_offer, handle_, &given);
}

inline absl::StatusOr<Operation> Endpoint::StartClaim(const ClaimOptions& options) {
  const detail::KvCaches caches(options);
  const npulink_claim_options given{sizeof(given),
                                    detail::Text(options.key),
                                    options.sources.data(),
                                    options.sources.size(),
                                    reinterpret_cast<const uint64_t*>(options.links.data()),
                                    options.links.size(),
                                    caches.list.data(),
                                    caches.list.size(),
                                    options.timeout.count(),
                                    options.source_stages,
                                    detail::Flag(options.partial, NPULINK_CLAIM_PARTIAL) |
                                        detail::Flag(options.checksum, NPULINK_CLAIM_CHECKSUM) |
                                        detail::Flag(options.keep_offer, NPULINK_CLAIM_KEEP_OFFER),
                                    options.priority};
  return detail::Get<Operation, npulink_operation*>(npulink_endpoint_start_claim, handle_, &given);
}

inline absl::StatusOr<Operation> Endpoint::StartReserve(Target source, const std::string& key,
                                                        std::chrono::milliseconds timeout) {
  return detail::Get<Operation, npulink_operation*>(npulink_endpoint_start_reserve, handle_,
                                                    detail::ToC(source), detail::Text(key),
                                                    timeout.count());
}

inline absl::StatusOr<Operation> Endpoint::StartRelease(Target source, const std::string& key,
                                                        std::chrono::milliseconds timeout) {
  return detail::Get<Operation, npulink_operation*>(npulink_endpoint_start_release, handle_,
                                                    detail::ToC(source), detail::Text(key),
                                                    timeout.count());
}

inline absl::Status Endpoint::Reject(const std::string& key) {
  return detail::Take(npulink_endpoint_reject(handle_, detail::Text(key)));
}

}  // namespace npulink

#endif  // NPULINK_ENDPOINT_H_
