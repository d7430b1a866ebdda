#include "client/core/claim.h"

#include <array>
#include <atomic>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/core/attachment.h"
#include "client/core/calls.h"
#include "proto/ipc/selection.h"
#include "proto/ipc/status_macros.h"
#include "proto/outcome.h"

namespace npulink::internal {

absl::StatusOr<std::shared_ptr<OperationState>> StartClaim(
    const std::shared_ptr<Attachment>& attachment, uint32_t endpoint, const ClaimOptions& options) {
  static std::atomic<uint64_t> newest_id = 0;
  const RegionTable& regions = attachment->regions();
  RETURN_IF_ERROR(CheckHandOver(options.key, options.caches, options.blocks, regions, endpoint));
  RETURN_IF_ERROR(CheckClaim(options));
  if (options.timeout.count() <= 0) return absl::InvalidArgumentError("timeout must be positive");
  ASSIGN_OR_RETURN(const std::chrono::milliseconds timeout, CheckTimeout(options.timeout));
  const auto claim =
      std::make_shared<Claim>(attachment, attachment->watcher(),
                              Claim::Terms{options, ++newest_id, endpoint, regions.newest_region(),
                                           Clock::now() + timeout});
  RETURN_IF_ERROR(claim->Begin());
  return claim;
}

Claim::Claim(std::weak_ptr<Attachment> attachment, Tasks& tasks, Terms terms)
    : OperationState(std::move(attachment)), tasks_(tasks), terms_(std::move(terms)) {
  uint32_t rank =
      RanksMeeting(layout_.tp_rank, layout_.tp_size, terms_.options.sources.size()).begin;
  for (std::vector<Slice>& slices : PlanSlices(terms_.options)) {
    parts_.push_back({rank++, std::move(slices)});
  }
  unchecked_parts_ = unlanded_parts_ = parts_.size();
}

absl::Status Claim::Begin() {
  const std::lock_guard lock(mutex_);
  for (Part& part : parts_) {
    absl::Status opened = Open(part);
    if (opened.ok()) continue;
    if (running_.empty()) return opened;
    Fail(opened);
    break;
  }
  return absl::OkStatus();
}

void Claim::Stop(Tasks& /*tasks*/) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) return Fail(absl::CancelledError("the claim was cancelled"));
  // It has landed, or failed, and only waits for its sources to hear of that.
  for (const uint64_t task : running_) tasks_.Cancel(task);
}

absl::Status Claim::Start(Part& part, Transfer transfer, Tasks::Entry entry, Next next) {
  transfer.endpoint = terms_.endpoint;
  const ClaimOptions& options = terms_.options;
  transfer.target = options.sources[part.rank];
  if (!options.links.empty() && options.links[part.rank] != ChannelId{}) {
    transfer.target = options.links[part.rank];
  }
  transfer.newest_region = terms_.newest_region;
  // The step reads it under the lock, so only after it is set.
  const auto task = std::make_shared<uint64_t>();
  ASSIGN_OR_RETURN(*task,
                   tasks_.Start(transfer, terms_.deadline, entry,
                                [self = shared_from_this(), task, &part, next](const auto& reply) {
                                  self->OnTaskEnded(*task, part, next, reply);
                                }));
  running_.insert(*task);
  return absl::OkStatus();
}

absl::Status Claim::Ask(Part& part, const v1::Call& call, Next next) {
  const std::string request = call.SerializeAsString();
  return Start(part,
               {.kind = ipc::TaskKind::kCall,
                .source = absl::string_view(request),
                .destination = call.has_watch() ? kSmallReply : RoomForReply{}},
               Tasks::Entry::kFollowing, next);
}

absl::Status Claim::Open(Part& part) {
  v1::Call call;
  v1::Call::Claim& claim = *call.mutable_claim();
  claim.set_id(terms_.id);
  claim.set_key(terms_.options.key);
  claim.set_tp_size(layout_.tp_size);
  claim.set_tp_rank(layout_.tp_rank);
  claim.set_parts(RanksMeeting(part.rank, terms_.options.sources.size(), layout_.tp_size).size());
  const std::string request = call.SerializeAsString();
  // So that taking a cache away ends the claim also while it only waits.
  std::vector<Blocks> held;
  held.reserve(terms_.options.caches.size());
  for (const auto& [id, layout] : terms_.options.caches) {
    held.push_back({.cache = id, .tensor_count = layout.layers * layout.tensors_per_layer});
  }
  RETURN_IF_ERROR(Start(part,
                        {.kind = ipc::TaskKind::kCall,
                         .source = absl::string_view(request),
                         .destination = Selection(absl::MakeConstSpan(held)),
                         .flags = ipc::Task::kHolds},
                        Tasks::Entry::kLasting, &Claim::OnClosed));
  return Watch(part, 0, &Claim::OnOffered);
}

absl::Status Claim::Watch(Part& part, uint32_t layers, Next next) {
  v1::Call call;
  call.mutable_watch()->set_claim(terms_.id);
  call.mutable_watch()->set_layers(layers);
  return Ask(part, call, next);
}

absl::Status Claim::Finish(Part& part, const absl::Status& result) {
  v1::Call call;
  call.mutable_finish()->set_claim(terms_.id);
  *call.mutable_finish()->mutable_outcome() = ToOutcome(result);
  return Ask(part, call, &Claim::OnClosed);
}

absl::Status Claim::Pull(Part& part) {
  const ClaimOptions& options = terms_.options;
  std::vector<std::array<uint64_t, 2>> offered(part.slices.size());
  std::vector<std::vector<uint64_t>> rows(part.slices.size());
  std::vector<Blocks> source;
  std::vector<Blocks> destination;
  for (size_t index = 0; index < part.slices.size(); ++index) {
    const Slice& slice = part.slices[index];
    const KvCache& cache = options.caches[slice.cache];
    const uint64_t rows_per_block = BlockBytes(cache.layout) / slice.destination.row_bytes;
    if (rows_per_block * options.blocks.size() > ipc::kMaxSelectionWords) {
      return absl::InvalidArgumentError("blocks holds too many tokens; split the hand-over");
    }
    for (const uint64_t block : options.blocks) {
      for (uint64_t row = 0; row < rows_per_block; ++row) {
        rows[index].push_back(block * rows_per_block + row);
      }
    }
    offered[index] = {slice.cache, options.skipped_blocks};
    const auto select = [&](uint64_t id, absl::Span<const uint64_t> list, const Cut& cut) {
      const uint32_t per_layer = cache.layout.tensors_per_layer;
      return Blocks{id,
                    part.landed_layers * per_layer,
                    (part.ready_layers - part.landed_layers) * per_layer,
                    list,
                    cut.offset,
                    cut.length,
                    cut.row_bytes};
    };
    source.push_back(select(terms_.id, offered[index], slice.source));
    destination.push_back(select(cache.id, rows[index], slice.destination));
  }
  const int flags = ipc::Task::kClaimed | (options.checksum ? ipc::Task::kChecksum : 0);
  return Start(part,
               {.kind = ipc::TaskKind::kPull,
                .source = Selection(absl::MakeConstSpan(source)),
                .destination = Selection(absl::MakeConstSpan(destination)),
                .flags = static_cast<uint8_t>(flags)},
               Tasks::Entry::kFollowing, &Claim::OnPulled);
}

absl::Status Claim::Continue(Part& part) {
  if (!part.slices.empty() && part.landed_layers < layout_.layers) {
    if (part.landed_layers < part.ready_layers) return Pull(part);
    return Watch(part, part.landed_layers + 1, &Claim::OnReady);
  }
  if (--unlanded_parts_ > 0) return absl::OkStatus();
  // The bytes are right whatever the sources answer now.
  outcome_ = absl::OkStatus();
  const std::set<uint64_t> calls = running_;
  for (Part& each : parts_) {
    if (Finish(each, absl::OkStatus()).ok()) continue;
    for (const uint64_t task : calls) tasks_.Cancel(task);
    break;
  }
  return absl::OkStatus();
}

absl::Status Claim::OnClosed(Part& /*part*/, const v1::Reply& /*reply*/) {
  return absl::InternalError("the source ended the claim before it had landed");
}

absl::Status Claim::OnOffered(Part& part, const v1::Reply& reply) {
  v1::OfferDescription offered;
  if (!offered.ParseFromString(reply.value())) return absl::InternalError("the offer is malformed");
  RETURN_IF_ERROR(CheckOffered(terms_.options, part.rank, offered));
  part.checked = true;
  part.ready_layers = std::min(reply.ready_layers(), layout_.layers);
  if (--unchecked_parts_ > 0) return absl::OkStatus();
  for (Part& each : parts_) RETURN_IF_ERROR(Continue(each));
  return absl::OkStatus();
}

absl::Status Claim::OnReady(Part& part, const v1::Reply& reply) {
  part.ready_layers = std::min(reply.ready_layers(), layout_.layers);
  return Continue(part);
}

absl::Status Claim::OnPulled(Part& part, const v1::Reply& /*reply*/) {
  part.landed_layers = part.ready_layers;
  return Continue(part);
}

void Claim::OnTaskEnded(const uint64_t& task, Part& part, Next next,
                        const absl::StatusOr<std::string>& reply) {
  std::unique_lock lock(mutex_);
  running_.erase(task);
  if (next == &Claim::OnPulled && pull_failure_.empty()) {
    pull_failure_ = std::string(reply.status().message());
  }
  if (absl::IsDataLoss(reply.status()) && outcome_) outcome_ = reply.status();
  if (!outcome_) {
    const absl::StatusOr<v1::Reply> parsed = ParseReply(reply);
    const absl::Status result = parsed.ok() ? (this->*next)(part, *parsed) : parsed.status();
    if (!result.ok()) Fail(Explain(part, result));
  }
  if (!running_.empty() || !outcome_) return;
  absl::Status outcome = *outcome_;
  if (!outcome.ok() && !absl::StrContains(outcome.message(), pull_failure_)) {
    outcome = {outcome.code(), absl::StrCat(outcome.message(), " (", pull_failure_, ")")};
  }
  lock.unlock();
  End(outcome);
}

void Claim::Fail(const absl::Status& reason) {
  outcome_ = reason;
  // The sources cannot know these reasons by themselves. Told of one, they end every task.
  bool told = absl::IsInvalidArgument(reason) || absl::IsInternal(reason);
  for (Part& part : parts_) told = told && Finish(part, reason).ok();
  if (told) return;
  for (const uint64_t task : running_) tasks_.Cancel(task);
}

absl::Status Claim::Explain(const Part& part, const absl::Status& failure) const {
  const std::string whose =
      absl::StrCat("the claim of '", absl::CHexEscape(terms_.options.key), "' from rank ",
                   part.rank, ", cluster ", terms_.options.sources[part.rank], ": ");
  if (absl::IsNotFound(failure)) {
    return absl::CancelledError(absl::StrCat(whose, failure.message()));
  }
  if (!absl::IsDeadlineExceeded(failure) || Clock::now() < terms_.deadline) {
    return {failure.code(), absl::StrCat(whose, failure.message())};
  }
  // All of its tasks run out together, so name the part that is behind.
  const auto progress = [this](const Part& one) {
    return std::pair(one.checked, one.slices.empty() ? layout_.layers : one.landed_layers);
  };
  const Part& last = *std::ranges::min_element(parts_, {}, progress);
  if (&last != &part) return Explain(last, failure);
  return absl::DeadlineExceededError(absl::StrCat(
      whose, "it has expired after ", terms_.options.timeout.count(), " ms, with ",
      part.checked ? absl::StrCat(part.landed_layers, " of ", layout_.layers, " layers landed")
                   : "no offer under that key"));
}

}  // namespace npulink::internal
