#include "client/core/api/hand_over.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/core/api/private.h"
#include "proto/base/status_macros.h"
#include "proto/kv_layout.h"

namespace npulink {
namespace internal {
namespace {

template <typename... Parts>
absl::Status BadOption(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

v1::KvLayout ToMessage(const KvLayout& layout) {
  v1::KvLayout message;
  message.set_layers(layout.layers);
  message.set_tensors_per_layer(layout.tensors_per_layer);
  message.set_kv_heads(layout.kv_heads);
  message.set_head_size(layout.head_size);
  message.set_element_type(layout.element_type);
  message.set_element_bytes(layout.element_bytes);
  message.set_block_tokens(layout.block_tokens);
  message.set_heads_first(layout.heads_first);
  message.set_tp_size(layout.tp_size);
  message.set_tp_rank(layout.tp_rank);
  return message;
}

absl::Status CheckFit(const v1::KvLayout& layout, const RegionTable::CacheShape& shape) {
  if (uint64_t{layout.layers()} * layout.tensors_per_layer() != shape.tensors) {
    return BadOption(layout.layers(), " layers with tensors_per_layer ", layout.tensors_per_layer(),
                     " do not fit the cache's ", shape.tensors, " tensors");
  }
  if (kv::BlockBytes(layout) != shape.block_bytes) {
    return BadOption("this rank's share of kv_heads, times head_size, element_bytes and ",
                     "block_tokens, is ", kv::BlockBytes(layout),
                     " bytes, but the cache's blocks have ", shape.block_bytes);
  }
  if (!shape.format.empty() && shape.format != kv::FormatOf(layout)) {
    return BadOption("the layout is ", kv::FormatOf(layout), ", but the cache was registered as ",
                     shape.format);
  }
  return absl::OkStatus();
}

// Fills in the key and the layouts of the terms, and gives the selection that goes with them.
template <typename Options, typename Terms>
absl::StatusOr<std::vector<Blocks>> DescribeCaches(const Options& options,
                                                   const RegionTable& regions, uint32_t endpoint,
                                                   Terms& terms) {
  terms.set_key(options.key);
  for (const KvCache& cache : options.caches) *terms.add_layouts() = ToMessage(cache.layout);
  RETURN_IF_ERROR(kv::CheckHandOver(terms.key(), terms.layouts()));

  std::vector<Blocks> selection;
  for (const auto& [id, layout] : options.caches) {
    if (std::ranges::count(options.caches, id, &KvCache::id) > 1) {
      return BadOption("caches lists cache ", id, " twice");
    }
    const auto shape = regions.ShapeOf(endpoint, id);
    if (!shape) return absl::NotFoundError(absl::StrCat("cache ", id, " is not registered"));
    RETURN_IF_ERROR(CheckFit(terms.layouts(static_cast<int>(selection.size())), *shape));
    for (const uint64_t block : options.blocks) {
      if (block < shape->blocks) continue;
      return absl::OutOfRangeError(
          absl::StrCat("blocks names block ", block, ", but the cache has ", shape->blocks));
    }
    selection.push_back({.cache = id,
                         .tensor_count = static_cast<uint32_t>(shape->tensors),
                         .indices = options.blocks,
                         .length = shape->block_bytes,
                         .all_tensors = true,
                         .whole_blocks = true});
  }
  return selection;
}

absl::StatusOr<Deadline> DeadlineFor(const char* name, std::chrono::milliseconds time) {
  if (time.count() <= 0) return BadOption(name, " must be positive");
  ASSIGN_OR_RETURN(time, CheckTimeout(time));
  return Clock::now() + time;
}

class OfferState final : public OperationState {
 public:
  OfferState(const std::shared_ptr<SessionImpl>& owner, uint32_t endpoint,
             const OfferOptions& options)
      : OperationState(owner),
        live_keys_(owner->offered_keys()),
        key_(endpoint, options.key),
        layers_(options.caches[0].layout.layers) {}

  uint64_t id() const { return id_; }

  absl::Status CheckReady(uint32_t layers) const {
    if (layers <= layers_) return absl::OkStatus();
    return BadOption("the offer has ", layers_, " layers, so ", layers, " cannot be ready");
  }

  absl::Status Open(const TaskSpec& spec, Deadline deadline) {
    const base::Lock lock(ring_);
    if (!live_keys_.insert(key_).second) {
      return absl::AlreadyExistsError("the endpoint has a live offer under this key");
    }
    absl::Status begun = Begin(spec, deadline, Deadline());
    if (!begun.ok()) live_keys_.erase(key_);
    return begun;
  }

  absl::Status SetReady(uint32_t layers) {
    RETURN_IF_ERROR(CheckReady(layers));
    const std::shared_ptr<SessionImpl> held = session();
    if (held == nullptr || Await(Deadline())) return absl::OkStatus();
    v1::Call call;
    call.mutable_advance()->set_offer(id_);
    call.mutable_advance()->set_layers(layers);
    const std::string request = call.SerializeAsString();
    const absl::Status posted = PostTask(ring_, {.kind = ipc::TaskKind::kOwnCall,
                                                 .endpoint = key_.first,
                                                 .first = absl::string_view(request)});
    return posted.ok() || Await(Deadline()) ? absl::OkStatus() : posted;
  }

 private:
  void OnEnd(absl::Status result, const ipc::Task* task) override {
    live_keys_.erase(key_);
    OperationState::OnEnd(std::move(result), task);
  }

  static inline std::atomic<uint64_t> newest_id_ = 0;
  const uint64_t id_ = ++newest_id_;
  SessionImpl::OfferedKeys& live_keys_;
  const std::pair<uint32_t, std::string> key_;
  const uint32_t layers_;
};

}  // namespace

std::string CanonicalElementType(const std::string& name) { return kv::CanonicalElementType(name); }

absl::StatusOr<std::string> FormatOf(const KvLayout& layout, const RegionTable::CacheShape& shape) {
  const v1::KvLayout message = ToMessage(layout);
  RETURN_IF_ERROR(kv::CheckLayout(message));
  RETURN_IF_ERROR(CheckFit(message, shape));
  return kv::FormatOf(message);
}

absl::StatusOr<std::shared_ptr<OperationState>> StartOffer(
    const std::shared_ptr<SessionImpl>& session, uint32_t endpoint, const OfferOptions& options) {
  v1::OfferTerms terms;
  ASSIGN_OR_RETURN(const std::vector<Blocks> blocks,
                   DescribeCaches(options, session->regions(), endpoint, terms));
  ASSIGN_OR_RETURN(const Deadline deadline, DeadlineFor("lease", options.lease));
  const auto offer = std::make_shared<OfferState>(session, endpoint, options);
  terms.set_id(offer->id());
  terms.set_ready_layers(options.ready_layers.value_or(options.caches[0].layout.layers));
  RETURN_IF_ERROR(offer->CheckReady(terms.ready_layers()));

  const std::string message = terms.SerializeAsString();
  RETURN_IF_ERROR(offer->Open({.kind = ipc::TaskKind::kOffer,
                               .endpoint = endpoint,
                               .first = Selection(absl::MakeConstSpan(blocks)),
                               .second = absl::string_view(message)},
                              deadline));
  return offer;
}

absl::StatusOr<std::shared_ptr<OperationState>> StartClaim(
    const std::shared_ptr<SessionImpl>& session, uint32_t endpoint, const ClaimOptions& options) {
  v1::ClaimTerms terms;
  ASSIGN_OR_RETURN(const std::vector<Blocks> blocks,
                   DescribeCaches(options, session->regions(), endpoint, terms));
  if (!options.links.empty() && options.links.size() != options.sources.size()) {
    return BadOption("links must be empty, or as long as sources");
  }
  for (size_t rank = 0; rank < options.sources.size(); ++rank) {
    v1::ClaimTerms::Source& source = *terms.add_sources();
    source.set_cluster_id(options.sources[rank]);
    if (!options.links.empty()) source.set_link(static_cast<uint64_t>(options.links[rank]));
  }
  terms.set_skipped_blocks(options.skipped_blocks);
  terms.set_checksum(options.checksum);
  RETURN_IF_ERROR(kv::CheckClaim(terms));
  std::vector<uint64_t> sorted = options.blocks;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    return BadOption("blocks lists block ", *twice, " twice");
  }
  ASSIGN_OR_RETURN(const Deadline deadline, DeadlineFor("timeout", options.timeout));

  const auto claim = std::make_shared<OperationState>(session);
  const std::string message = terms.SerializeAsString();
  const base::Lock lock(session->tasks());
  // The first source stands for them all where the queue is shared out.
  RETURN_IF_ERROR(claim->Begin({ipc::TaskKind::kClaim, endpoint, options.sources[0],
                                Selection(absl::MakeConstSpan(blocks)), absl::string_view(message)},
                               deadline, Deadline()));
  return claim;
}

}  // namespace internal

absl::Status Offer::SetReady(uint32_t layers) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return static_cast<internal::OfferState&>(state()).SetReady(layers);
}

}  // namespace npulink
