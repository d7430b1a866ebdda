#include "client/core/api/hand_over.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/core/api/boundary.h"
#include "client/core/api/private.h"
#include "proto/base/status_macros.h"
#include "proto/kv_layout.h"

namespace npulink::internal {
namespace {

template <typename... Parts>
absl::Status BadOption(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<v1::KvLayout> ToMessage(const npulink_kv_layout* given) {
  ASSIGN_OR_RETURN(const auto layout, Read(given));
  RETURN_IF_ERROR(CheckFlags(layout.flags, NPULINK_LAYOUT_HEADS_FIRST));
  v1::KvLayout message;
  message.set_layers(layout.layers);
  message.set_tensors_per_layer(layout.tensors_per_layer);
  message.set_kv_heads(layout.kv_heads);
  message.set_head_size(layout.head_size);
  message.set_element_type(std::string(View(layout.element_type)));
  message.set_element_bytes(layout.element_bytes);
  message.set_block_tokens(layout.block_tokens);
  message.set_heads_first((layout.flags & NPULINK_LAYOUT_HEADS_FIRST) != 0);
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
                                                   const npulink_endpoint& endpoint, Terms& terms) {
  terms.set_key(std::string(View(options.key)));
  ASSIGN_OR_RETURN(const auto blocks, ArrayAt(options.blocks, options.block_count));
  std::vector<uint64_t> ids;
  RETURN_IF_ERROR(ReadEach(options.caches, options.cache_count, [&](const npulink_kv_cache& cache) {
    ids.push_back(cache.id);
    return Give(ToMessage(cache.layout), terms.add_layouts());
  }));
  RETURN_IF_ERROR(kv::CheckHandOver(terms.key(), terms.layouts()));

  std::vector<Blocks> selection;
  for (const uint64_t id : ids) {
    if (std::ranges::count(ids, id) > 1) {
      return BadOption("caches lists cache ", id, " twice");
    }
    const auto shape = endpoint.impl->regions().ShapeOf(endpoint.id, id);
    if (!shape) return absl::NotFoundError(absl::StrCat("cache ", id, " is not registered"));
    RETURN_IF_ERROR(CheckFit(terms.layouts(static_cast<int>(selection.size())), *shape));
    for (const uint64_t block : blocks) {
      if (block < shape->blocks) continue;
      return absl::OutOfRangeError(
          absl::StrCat("blocks names block ", block, ", but the cache has ", shape->blocks));
    }
    selection.push_back({.cache = id,
                         .tensor_count = static_cast<uint32_t>(shape->tensors),
                         .indices = blocks,
                         .length = shape->block_bytes,
                         .all_tensors = true,
                         .whole_blocks = true});
  }
  return selection;
}

// Fills in the rest of a claim's terms.
absl::Status DescribeClaim(const npulink_claim_options& options, v1::ClaimTerms& terms) {
  ASSIGN_OR_RETURN(const auto sources, ArrayAt(options.sources, options.source_count));
  ASSIGN_OR_RETURN(const auto links, ArrayAt(options.links, options.link_count));
  if (!links.empty() && links.size() != sources.size()) {
    return BadOption("links must be empty, or as long as sources");
  }
  for (size_t rank = 0; rank < sources.size(); ++rank) {
    v1::ClaimTerms::Source& source = *terms.add_sources();
    source.set_cluster_id(sources[rank]);
    if (!links.empty()) source.set_link(links[rank]);
  }
  terms.set_skipped_blocks(options.skipped_blocks);
  terms.set_keep((options.flags & NPULINK_CLAIM_KEEP_OFFER) != 0);
  terms.set_checksum((options.flags & NPULINK_CLAIM_CHECKSUM) != 0);
  RETURN_IF_ERROR(kv::CheckClaim(terms));
  std::vector<uint64_t> sorted(options.blocks, options.blocks + options.block_count);
  std::ranges::sort(sorted);
  const auto twice = std::ranges::adjacent_find(sorted);
  return twice == sorted.end() ? absl::OkStatus()
                               : BadOption("blocks lists block ", *twice, " twice");
}

absl::StatusOr<Deadline> DeadlineFor(const char* name, std::chrono::milliseconds time) {
  if (time.count() <= 0) return BadOption(name, " must be positive");
  ASSIGN_OR_RETURN(time, CheckTimeout(time));
  return Clock::now() + time;
}

absl::Status PostOwnCall(TaskRing& ring, uint32_t endpoint, const v1::Call& call) {
  const std::string request = call.SerializeAsString();
  return PostTask(
      ring,
      {.kind = ipc::TaskKind::kOwnCall, .endpoint = endpoint, .first = absl::string_view(request)});
}

// Starts a call about a key, which `set_key` puts in its place.
template <typename SetKey>
npulink_error* StartKeyCall(const npulink_endpoint* endpoint, npulink_target source,
                            npulink_text key, int64_t timeout_ms, npulink_operation** operation,
                            SetKey set_key) {
  return Serve({endpoint, operation}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(kv::CheckKey(View(key)));
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineFor("timeout", milliseconds(timeout_ms)));
    v1::Call call;
    set_key(call, std::string(View(key)));
    const std::string request = call.SerializeAsString();
    return StartOperation(*endpoint,
                          {ipc::TaskKind::kCall, endpoint->id, TargetOf(source),
                           absl::string_view(request), RoomForReply{8}},
                          deadline, Deadline(), operation);
  });
}

class OfferState final : public OperationState {
 public:
  OfferState(const std::shared_ptr<SessionImpl>& owner, uint32_t endpoint,
             const v1::OfferTerms& terms)
      : OperationState(owner),
        live_keys_(owner->offered_keys()),
        key_(endpoint, terms.key()),
        layers_(terms.layouts(0).layers()) {}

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

  // A lease of 0 stays as it is.
  absl::Status Advance(uint32_t layers, milliseconds lease) {
    RETURN_IF_ERROR(CheckReady(layers));
    const std::shared_ptr<SessionImpl> held = session();
    if (held == nullptr || Await(Deadline())) return absl::OkStatus();
    v1::Call call;
    call.mutable_advance()->set_offer(id_);
    call.mutable_advance()->set_layers(layers);
    call.mutable_advance()->set_lease_ms(static_cast<uint32_t>(lease.count()));
    if (const absl::Status posted = PostOwnCall(ring_, key_.first, call); !posted.ok()) {
      return Await(Deadline()) ? absl::OkStatus() : posted;
    }
    const base::Lock lock(ring_);
    if (lease.count() != 0) Extend(Clock::now() + lease);
    return absl::OkStatus();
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

absl::StatusOr<std::string> FormatOf(const npulink_kv_layout* layout,
                                     const RegionTable::CacheShape& shape) {
  ASSIGN_OR_RETURN(const v1::KvLayout message, ToMessage(layout));
  RETURN_IF_ERROR(kv::CheckLayout(message));
  RETURN_IF_ERROR(CheckFit(message, shape));
  return kv::FormatOf(message);
}

extern "C" {

npulink_error* npulink_endpoint_start_offer(npulink_endpoint* endpoint,
                                            const npulink_offer_options* options,
                                            npulink_operation** offer) {
  return Serve({endpoint, offer}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(endpoint->impl->resources().TakeLostName(endpoint->id));
    ASSIGN_OR_RETURN(const auto given, Read(options));
    RETURN_IF_ERROR(CheckFlags(given.flags, NPULINK_OFFER_LAYER_BY_LAYER));
    v1::OfferTerms terms;
    ASSIGN_OR_RETURN(const std::vector<Blocks> blocks, DescribeCaches(given, *endpoint, terms));
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineFor("lease", milliseconds(given.lease_ms)));

    const auto state = std::make_shared<OfferState>(endpoint->impl, endpoint->id, terms);
    auto started = std::make_unique<npulink_operation>(npulink_operation{state});
    terms.set_id(state->id());
    terms.set_ready_layers((given.flags & NPULINK_OFFER_LAYER_BY_LAYER) != 0
                               ? given.ready_layers
                               : terms.layouts(0).layers());
    RETURN_IF_ERROR(state->CheckReady(terms.ready_layers()));
    const std::string message = terms.SerializeAsString();
    RETURN_IF_ERROR(state->Open({.kind = ipc::TaskKind::kOffer,
                                 .endpoint = endpoint->id,
                                 .first = Selection(absl::MakeConstSpan(blocks)),
                                 .second = absl::string_view(message)},
                                deadline));
    *offer = started.release();
    return absl::OkStatus();
  });
}

npulink_error* npulink_endpoint_start_claim(npulink_endpoint* endpoint,
                                            const npulink_claim_options* options,
                                            npulink_operation** claim) {
  return Serve({endpoint, claim}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    ASSIGN_OR_RETURN(const auto given, Read(options));
    RETURN_IF_ERROR(CheckFlags(given.flags, NPULINK_CLAIM_CHECKSUM | NPULINK_CLAIM_KEEP_OFFER));
    v1::ClaimTerms terms;
    ASSIGN_OR_RETURN(const std::vector<Blocks> blocks, DescribeCaches(given, *endpoint, terms));
    RETURN_IF_ERROR(DescribeClaim(given, terms));
    ASSIGN_OR_RETURN(const Deadline deadline,
                     DeadlineFor("timeout", milliseconds(given.timeout_ms)));

    const std::string message = terms.SerializeAsString();
    // The first source stands for them all where the queue is shared out.
    return StartOperation(*endpoint,
                          {ipc::TaskKind::kClaim, endpoint->id, given.sources[0],
                           Selection(absl::MakeConstSpan(blocks)), absl::string_view(message)},
                          deadline, Deadline(), claim);
  });
}

npulink_error* npulink_offer_set_ready(npulink_operation* offer, uint32_t layers) {
  return Serve({offer}, [&] {
    auto* const state = dynamic_cast<OfferState*>(offer->state.get());
    return state != nullptr ? state->Advance(layers, {}) : BadOption("the operation is no offer");
  });
}

npulink_error* npulink_offer_renew(npulink_operation* offer, int64_t lease_ms) {
  return Serve({offer}, [&] {
    auto* const state = dynamic_cast<OfferState*>(offer->state.get());
    if (state == nullptr) return BadOption("the operation is no offer");
    if (lease_ms <= 0) return BadOption("lease must be positive");
    ASSIGN_OR_RETURN(const milliseconds lease, CheckTimeout(milliseconds(lease_ms)));
    return state->Advance(0, lease);
  });
}

npulink_error* npulink_endpoint_start_reserve(npulink_endpoint* endpoint, npulink_target source,
                                              npulink_text key, int64_t timeout_ms,
                                              npulink_operation** reservation) {
  return StartKeyCall(endpoint, source, key, timeout_ms, reservation,
                      [](v1::Call& call, std::string text) { call.set_reserve(std::move(text)); });
}

npulink_error* npulink_endpoint_start_release(npulink_endpoint* endpoint, npulink_target source,
                                              npulink_text key, int64_t timeout_ms,
                                              npulink_operation** release) {
  return StartKeyCall(endpoint, source, key, timeout_ms, release,
                      [](v1::Call& call, std::string text) { call.set_release(std::move(text)); });
}

npulink_error* npulink_endpoint_reject(npulink_endpoint* endpoint, npulink_text key) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(kv::CheckKey(View(key)));
    v1::Call call;
    call.set_reject(std::string(View(key)));
    return PostOwnCall(endpoint->impl->tasks(), endpoint->id, call);
  });
}

void npulink_private_element_type(npulink_text name, npulink_private_sink sink, void* texts) {
  sink(texts, detail::Text(kv::CanonicalElementType(std::string(View(name)))));
}

}  // extern "C"

}  // namespace npulink::internal
