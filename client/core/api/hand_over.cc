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

static_assert(kMaxKeyBytes == kv::kMaxKeyBytes && kMaxPayloadBytes == kv::kMaxPayloadBytes &&
              kMaxHandOverCaches == kv::kMaxCaches);

// So many fit one call.
constexpr size_t kMaxAddedBlocks = 10'000;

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
  message.set_pp_size(layout.pp_size);
  message.set_pp_rank(layout.pp_rank);
  message.set_first_layer(layout.first_layer);
  message.set_packing(std::string(View(layout.packing)));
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

absl::Status CheckRange(absl::Span<const uint64_t> blocks, uint64_t cache_blocks) {
  for (const uint64_t block : blocks) {
    if (block < cache_blocks) continue;
    return absl::OutOfRangeError(
        absl::StrCat("blocks names block ", block, ", but the cache has ", cache_blocks));
  }
  return absl::OkStatus();
}

// Fills in the key and the caches of the terms, and gives their selection, as yet unchecked.
template <typename Options, typename Terms>
absl::StatusOr<std::vector<Blocks>> DescribeCaches(const Options& options, Terms& terms) {
  terms.set_key(std::string(View(options.key)));
  std::vector<Blocks> selection;
  RETURN_IF_ERROR(ReadEach(options.caches, options.cache_count, [&](const npulink_kv_cache& cache) {
    selection.push_back({.cache = cache.id, .all_tensors = true, .whole_blocks = true});
    terms.add_skipped_blocks(cache.skipped_blocks);
    ASSIGN_OR_RETURN(selection.back().indices, ArrayAt(cache.blocks.indices, cache.blocks.count));
    return Give(ToMessage(cache.layout), terms.add_layouts());
  }));
  return selection;
}

// Completes the selection from the registered caches, and gives the number of blocks in each.
absl::StatusOr<std::vector<uint64_t>> FitCaches(const npulink_endpoint& endpoint,
                                                const kv::Layouts& layouts,
                                                std::vector<Blocks>& selection) {
  std::vector<uint64_t> sizes;
  for (Blocks& part : selection) {
    if (std::ranges::count(selection, part.cache, &Blocks::cache) > 1) {
      return BadOption("caches lists cache ", part.cache, " twice");
    }
    const auto shape = endpoint.impl->regions().ShapeOf(endpoint.id, part.cache);
    if (!shape)
      return absl::NotFoundError(absl::StrCat("cache ", part.cache, " is not registered"));
    RETURN_IF_ERROR(CheckFit(layouts[static_cast<int>(sizes.size())], *shape));
    RETURN_IF_ERROR(CheckRange(part.indices, shape->blocks));
    part.tensor_count = static_cast<uint32_t>(shape->tensors);
    part.length = shape->block_bytes;
    sizes.push_back(shape->blocks);
  }
  return sizes;
}

absl::Status CheckDistinct(absl::Span<const uint64_t> blocks) {
  std::vector<uint64_t> sorted(blocks.begin(), blocks.end());
  std::ranges::sort(sorted);
  const auto twice = std::ranges::adjacent_find(sorted);
  return twice == sorted.end() ? absl::OkStatus()
                               : BadOption("blocks lists block ", *twice, " twice");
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
  terms.set_source_stages(options.source_stages);
  terms.set_partial((options.flags & NPULINK_CLAIM_PARTIAL) != 0);
  terms.set_keep((options.flags & NPULINK_CLAIM_KEEP_OFFER) != 0);
  if (!std::in_range<int32_t>(options.priority)) return BadOption("priority must fit in 32 bits");
  terms.set_priority(static_cast<int32_t>(options.priority));
  terms.set_checksum((options.flags & NPULINK_CLAIM_CHECKSUM) != 0);
  return kv::CheckClaim(terms);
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
             const v1::OfferTerms& terms, std::vector<uint64_t> cache_blocks)
      : OperationState(owner),
        live_keys_(owner->offered_keys()),
        key_(endpoint, terms.key()),
        layers_(std::ranges::max_element(terms.layouts(), {}, &v1::KvLayout::layers)->layers()),
        cache_blocks_(std::move(cache_blocks)),
        growing_(terms.growing()) {}

  uint64_t id() const { return id_; }

  absl::Status CheckReady(uint32_t layers) const {
    if (layers <= layers_ || layers == NPULINK_ALL_LAYERS) return absl::OkStatus();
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
    v1::Call::Advance advance;
    advance.set_layers(layers);
    return Post(std::move(advance));
  }

  absl::Status Renew(milliseconds lease) {
    v1::Call::Advance advance;
    advance.set_lease_ms(static_cast<uint32_t>(lease.count()));
    RETURN_IF_ERROR(Post(std::move(advance)));
    if (const std::shared_ptr<SessionImpl> held = session()) {
      const base::Lock lock(ring_);
      Extend(Clock::now() + lease);
    }
    return absl::OkStatus();
  }

  absl::Status Grow(absl::Span<const npulink_block_list> lists, uint32_t layers) {
    RETURN_IF_ERROR(CheckGrowing());
    RETURN_IF_ERROR(CheckReady(layers));
    if (lists.size() != 1 && lists.size() != cache_blocks_.size()) {
      return BadOption("give one list of blocks, or one for each of the ", cache_blocks_.size(),
                       " caches");
    }
    v1::Call::Advance advance;
    advance.set_layers(layers);
    size_t added = 0;
    for (size_t cache = 0; cache < cache_blocks_.size(); ++cache) {
      const npulink_block_list& list = lists[cache % lists.size()];
      ASSIGN_OR_RETURN(const auto blocks, ArrayAt(list.indices, list.count));
      if ((added += blocks.size()) > kMaxAddedBlocks) {
        return BadOption("one call may add ", kMaxAddedBlocks, " blocks over all caches; split it");
      }
      RETURN_IF_ERROR(CheckRange(blocks, cache_blocks_[cache]));
      advance.add_more()->mutable_indices()->Add(blocks.begin(), blocks.end());
    }
    return Post(std::move(advance));
  }

  absl::Status Finish(absl::string_view payload) {
    RETURN_IF_ERROR(CheckGrowing());
    RETURN_IF_ERROR(kv::CheckPayload(payload));
    v1::Call::Advance advance;
    advance.set_payload(std::string(payload));
    RETURN_IF_ERROR(Post(std::move(advance)));
    growing_ = false;
    return absl::OkStatus();
  }

 private:
  absl::Status CheckGrowing() const {
    return growing_ ? absl::OkStatus()
                    : BadOption("the offer was not started as growing, or is finished");
  }

  // It is no error if the offer has ended.
  absl::Status Post(v1::Call::Advance advance) {
    const std::shared_ptr<SessionImpl> held = session();
    if (held == nullptr || Await(Deadline())) return absl::OkStatus();
    advance.set_offer(id_);
    v1::Call call;
    *call.mutable_advance() = std::move(advance);
    const absl::Status posted = PostOwnCall(ring_, key_.first, call);
    return posted.ok() || Await(Deadline()) ? absl::OkStatus() : posted;
  }

  void OnEnd(absl::Status result, const ipc::Task* task) override {
    live_keys_.erase(key_);
    OperationState::OnEnd(std::move(result), task);
  }

  static inline std::atomic<uint64_t> newest_id_ = 0;
  const uint64_t id_ = ++newest_id_;
  SessionImpl::OfferedKeys& live_keys_;
  const std::pair<uint32_t, std::string> key_;
  const uint32_t layers_;
  const std::vector<uint64_t> cache_blocks_;
  std::atomic<bool> growing_;
};

template <typename Body>
npulink_error* ServeOffer(npulink_operation* offer, Body body) {
  return Serve({offer}, [&] {
    auto* const state = dynamic_cast<OfferState*>(offer->state.get());
    return state != nullptr ? body(*state) : BadOption("the operation is no offer");
  });
}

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
    RETURN_IF_ERROR(CheckFlags(given.flags, NPULINK_OFFER_LAYER_BY_LAYER | NPULINK_OFFER_GROWING));
    v1::OfferTerms terms;
    ASSIGN_OR_RETURN(std::vector<Blocks> blocks, DescribeCaches(given, terms));
    terms.set_claimants(given.claimants);
    terms.set_growing((given.flags & NPULINK_OFFER_GROWING) != 0);
    terms.set_payload(std::string(View(given.payload)));
    RETURN_IF_ERROR(kv::CheckOffer(terms));
    ASSIGN_OR_RETURN(std::vector<uint64_t> sizes, FitCaches(*endpoint, terms.layouts(), blocks));
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineFor("lease", milliseconds(given.lease_ms)));

    const auto state =
        std::make_shared<OfferState>(endpoint->impl, endpoint->id, terms, std::move(sizes));
    auto started = std::make_unique<npulink_operation>(npulink_operation{state});
    terms.set_id(state->id());
    terms.set_ready_layers((given.flags & NPULINK_OFFER_LAYER_BY_LAYER) != 0 ? given.ready_layers
                                                                             : NPULINK_ALL_LAYERS);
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
    RETURN_IF_ERROR(CheckFlags(
        given.flags, NPULINK_CLAIM_CHECKSUM | NPULINK_CLAIM_KEEP_OFFER | NPULINK_CLAIM_PARTIAL));
    v1::ClaimTerms terms;
    ASSIGN_OR_RETURN(std::vector<Blocks> blocks, DescribeCaches(given, terms));
    RETURN_IF_ERROR(DescribeClaim(given, terms));
    RETURN_IF_ERROR(FitCaches(*endpoint, terms.layouts(), blocks).status());
    for (const Blocks& part : blocks) RETURN_IF_ERROR(CheckDistinct(part.indices));
    ASSIGN_OR_RETURN(const Deadline deadline,
                     DeadlineFor("timeout", milliseconds(given.timeout_ms)));

    const std::string message = terms.SerializeAsString();
    // The first source stands for them all where the queue is shared out.
    return StartOperation(
        *endpoint,
        {ipc::TaskKind::kClaim, endpoint->id, given.sources[0],
         Selection(absl::MakeConstSpan(blocks)), RoomForReply{kv::kMaxPayloadBytes, message}},
        deadline, Deadline(), claim);
  });
}

npulink_error* npulink_offer_set_ready(npulink_operation* offer, uint32_t layers) {
  return ServeOffer(offer, [&](OfferState& state) { return state.SetReady(layers); });
}

npulink_error* npulink_offer_renew(npulink_operation* offer, int64_t lease_ms) {
  return ServeOffer(offer, [&](OfferState& state) {
    if (lease_ms <= 0) return BadOption("lease must be positive");
    ASSIGN_OR_RETURN(const milliseconds lease, CheckTimeout(milliseconds(lease_ms)));
    return state.Renew(lease);
  });
}

npulink_error* npulink_offer_extend(npulink_operation* offer, const npulink_block_list* lists,
                                    size_t count, uint32_t ready_layers) {
  return ServeOffer(offer, [&](OfferState& state) {
    ASSIGN_OR_RETURN(const auto given, ArrayAt(lists, count));
    return state.Grow(given, ready_layers);
  });
}

npulink_error* npulink_offer_finish(npulink_operation* offer, npulink_text payload) {
  return ServeOffer(offer, [&](OfferState& state) { return state.Finish(View(payload)); });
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
