#include "tests/sim/application.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/outcome.h"

namespace npulink::sim {
namespace {

// Each is one chunk, so its first word stands for it.
constexpr uint64_t kBlocksPerSlot = 3;
constexpr uint64_t kCanaryTag = 0xca0000;
constexpr uint64_t kReusedTag = 0xde0000;

ipc::Task TaskOf(ipc::TaskKind kind, uint64_t cluster, std::chrono::milliseconds timeout,
                 uint8_t flags = 0) {
  return {.kind = kind,
          .flags = flags,
          .timeout_ms = static_cast<uint32_t>(timeout.count()),
          .transfer = {.target = cluster}};
}

}  // namespace

Application::Application(Timeline& time, Successes& successes, Attachment::Identity identity,
                         std::shared_ptr<ipc::SessionRing> ring)
    : time_(time), successes_(successes), identity_(std::move(identity)), ring_(std::move(ring)) {
  ring_->journal_slots_used.store(0);
  for (const Cache cache : {kOwn, kOffered, kSlots, kInbox}) {
    const uint64_t slots = cache < kSlots ? 1 : kSlotsPerCache;
    memory_[cache] = std::make_shared<test::HeapMemory>(slots * kBlocksPerSlot * kChunkBytes);
  }
  Fill(kOwn, 0, identity_.incarnation);
  for (uint64_t slot = 0; slot < kSlotsPerCache; ++slot) {
    Fill(kSlots, slot, kCanaryTag);
    Fill(kInbox, slot, kCanaryTag);
  }
}

test::Words Application::Select(Cache cache, uint64_t slot, uint32_t flags) {
  const uint64_t first = slot * kBlocksPerSlot;
  return test::EncodePart({.kind = ipc::PartKind::kBlocks,
                           .flags = flags,
                           .cache = cache,
                           .tensor_count = 1,
                           .length = kChunkBytes},
                          {first, first + 1, first + 2});
}

uint64_t* Application::Block(Cache cache, uint64_t slot, uint64_t block) const {
  return reinterpret_cast<uint64_t*>(memory_[cache]->data() +
                                     (slot * kBlocksPerSlot + block) * kChunkBytes);
}

void Application::Fill(Cache cache, uint64_t slot, uint64_t tag) const {
  for (uint64_t block = 0; block < kBlocksPerSlot; ++block) {
    *Block(cache, slot, block) = tag * kBlocksPerSlot + block;
  }
}

bool Application::Holds(Cache cache, uint64_t slot, uint64_t tag) const {
  for (uint64_t block = 0; block < kBlocksPerSlot; ++block) {
    if (*Block(cache, slot, block) != tag * kBlocksPerSlot + block) return false;
  }
  return true;
}

void Application::Register(Cache cache) {
  const uint64_t id = regions_[cache] = ++last_id_;
  const absl::Status added = attachment_->space().Add(
      {test::RegionOf(memory_[cache], id, kEndpoint, id << 20)},
      {{{kEndpoint, cache}, {id}, memory_[cache]->size() / kChunkBytes, kChunkBytes}});
  if (!added.ok()) time_.Violate(added.ToString());
}

void Application::Attach(Daemon& daemon) {
  attachment_ = std::make_unique<Attachment>(time_, daemon, identity_, ring_);
  daemons_hold_ = attachment_->memory();
  Fill(kOwn, 0, identity_.incarnation);
  for (const Cache cache : {kOwn, kOffered, kSlots, kInbox}) Register(cache);
}

void Application::Kill() {
  dead_ = true;
  attachment_.reset();
}

void Application::Detach() {
  if (attachment_ != nullptr) interrupted_ = attachment_->TakeCalls();
  attachment_.reset();
}

void Application::FailCalls() {
  for (const Done& done : std::exchange(interrupted_, {})) {
    // This is what the library says of a push. The code means nothing to the other calls here.
    if (done != nullptr) done(absl::DataLossError("the daemon has ended"));
  }
  recycling_ = false;
}

void Application::CheckFences() const {
  for (uint64_t slot = 0; slot < kSlotsPerCache; ++slot) {
    if ((!slots_[slot].busy || slots_[slot].taken_back) && !Holds(kSlots, slot, kCanaryTag)) {
      time_.Violate("memory was written after its fence");
    }
    if (!inbox_busy_[slot] && !Holds(kInbox, slot, kCanaryTag)) {
      time_.ViolateIfHonest("a push has written after its result");
    }
  }
}

void Application::Fetch(uint64_t target, uint8_t flags, const test::Words& source, uint64_t tag,
                        std::chrono::milliseconds timeout, Done done) {
  const uint64_t slot = std::ranges::find(slots_, false, &Slot::busy) - slots_.begin();
  if (slot == kSlotsPerCache) return done(absl::ResourceExhaustedError("no slot is free"));
  slots_[slot].busy = true;
  latest_ticket_ = attachment_->Start(
      TaskOf(ipc::TaskKind::kPull, target, timeout, flags), source, Select(kSlots, slot),
      [this, slot, tag, done = std::move(done)](const absl::Status& result) {
        if (result.ok() && !slots_[slot].taken_back && !Holds(kSlots, slot, tag)) {
          time_.ViolateIfHonest("a pull succeeded with wrong bytes");
        }
        Fill(kSlots, slot, kCanaryTag);
        slots_[slot] = {};
        done(result);
      });
}

void Application::Pull(const Application& source, std::chrono::milliseconds timeout, Done done,
                       std::optional<uint64_t> link) {
  const uint8_t flags =
      (time_.OneIn(4) ? ipc::Task::kChecksum : 0) | (link ? ipc::Task::kByHandle : 0);
  Fetch(link.value_or(source.identity_.cluster_id), flags, Select(kOwn, 0),
        source.identity_.incarnation, timeout,
        [this, done = std::move(done)](const absl::Status& result) {
          successes_.pulls += result.ok() ? 1 : 0;
          if (done != nullptr) done(result);
        });
}

void Application::Push(Application& destination, std::chrono::milliseconds timeout) {
  const uint64_t slot =
      std::ranges::find(destination.inbox_busy_, false) - destination.inbox_busy_.begin();
  if (slot == kSlotsPerCache) return;
  destination.inbox_busy_[slot] = true;
  latest_ticket_ = attachment_->Start(
      TaskOf(ipc::TaskKind::kPush, destination.identity_.cluster_id, timeout), Select(kOwn, 0),
      Select(kInbox, slot), [this, &destination, slot](const absl::Status& result) {
        if (absl::IsDataLoss(result)) return;
        ++(result.ok() ? successes_.pushes : successes_.failed_pushes);
        if (result.ok() && !destination.Holds(kInbox, slot, identity_.incarnation)) {
          time_.ViolateIfHonest("a push succeeded with wrong bytes");
        }
        destination.Fill(kInbox, slot, kCanaryTag);
        destination.inbox_busy_[slot] = false;
      });
}

void Application::Offer(const std::shared_ptr<HandOver>& hand_over,
                        std::chrono::milliseconds lease) {
  if (std::exchange(offering_, true)) return;
  Fill(kOffered, 0, hand_over->tag);
  v1::OfferTerms terms;
  terms.set_id(++last_id_);
  terms.set_key(absl::StrCat(hand_over->tag));
  terms.set_layers(1);
  const uint32_t whole = ipc::PartHeader::kAllTensors | ipc::PartHeader::kWholeBlocks;
  latest_ticket_ = attachment_->Start(
      TaskOf(ipc::TaskKind::kOffer, 0, lease), Select(kOffered, 0, whole),
      test::EncodeText(terms.SerializeAsString()), [this, hand_over](const absl::Status& result) {
        if (result.ok() && hand_over->landed != hand_over->parts) {
          time_.ViolateIfHonest("an offer was done before all of its claims had landed");
        }
        successes_.hand_overs += result.ok() ? 1 : 0;
        Fill(kOffered, 0, kReusedTag);
        offering_ = false;
      });
  v1::Call ready;
  ready.mutable_advance()->set_offer(terms.id());
  ready.mutable_advance()->set_layers(1);
  attachment_->Start(TaskOf(ipc::TaskKind::kOwnCall, 0, lease),
                     test::EncodeText(ready.SerializeAsString()), test::Words(4), nullptr);
}

uint32_t Application::Ask(uint64_t cluster, const v1::Call& call, std::chrono::milliseconds timeout,
                          Done done) {
  const bool holds = call.has_claim();
  return attachment_->Start(
      TaskOf(ipc::TaskKind::kCall, cluster, timeout, holds ? ipc::Task::kHolds : 0),
      test::EncodeText(call.SerializeAsString()), test::Words(holds ? 0 : 4), std::move(done));
}

// The steps are those of client/core/claim.cc.
void Application::Claim(const std::shared_ptr<HandOver>& hand_over, uint32_t rank,
                        std::chrono::milliseconds timeout) {
  const uint64_t id = ++last_id_;
  const uint64_t source = hand_over->source;
  v1::Call call;
  call.mutable_claim()->set_id(id);
  call.mutable_claim()->set_key(absl::StrCat(hand_over->tag));
  call.mutable_claim()->set_tp_size(hand_over->parts);
  call.mutable_claim()->set_tp_rank(rank);
  call.mutable_claim()->set_parts(hand_over->parts);
  const uint32_t claim = latest_ticket_ = Ask(source, call, timeout, nullptr);

  // Goes on to `next`, or gives the claim up.
  const auto then = [this, claim](const std::function<void()>& next) -> Done {
    return [this, claim, next](const absl::Status& result) {
      if (attachment_ != nullptr) result.ok() ? next() : attachment_->Cancel(claim);
    };
  };
  const Done finish = then([this, hand_over, id, source, timeout] {
    ++hand_over->landed;
    v1::Call last;
    last.mutable_finish()->set_claim(id);
    Ask(source, last, timeout, nullptr);
  });
  call.mutable_watch()->set_claim(id);
  call.mutable_watch()->set_layers(1);
  Ask(source, call, timeout, then([this, hand_over, id, source, timeout, finish] {
        const ipc::PartHeader part{.kind = ipc::PartKind::kBlocks,
                                   .cache = id,
                                   .tensor_count = 1,
                                   .length = kChunkBytes,
                                   .stride = kChunkBytes};
        Fetch(source, ipc::Task::kClaimed, test::EncodePart(part, {0, 0}), hand_over->tag, timeout,
              finish);
      }));
}

void Application::CancelLatest() { attachment_->Cancel(latest_ticket_); }

void Application::Recycle(bool destinations) {
  if (recycling_) {
    if (regions_[kOwn] != 0) return;
    Fill(kOwn, 0, identity_.incarnation);
    recycling_ = false;
    return Register(kOwn);
  }
  recycling_ = true;
  const Cache cache = destinations ? kSlots : kOwn;
  attachment_->Release(regions_[cache], cache, [this, cache](const absl::Status& result) {
    if (!result.ok()) return;
    if (cache == kOwn) {
      // Until the next call.
      regions_[kOwn] = 0;
      return Fill(kOwn, 0, kReusedTag);
    }
    for (uint64_t slot = 0; slot < kSlotsPerCache; ++slot) {
      slots_[slot].taken_back = slots_[slot].busy;
      Fill(kSlots, slot, kCanaryTag);
    }
    recycling_ = false;
    Register(kSlots);
  });
}

}  // namespace npulink::sim
