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

constexpr uint32_t kWholeCache = ipc::PartHeader::kAllTensors | ipc::PartHeader::kWholeBlocks;

// There is one head, so every rank of a claim reads all of the offer.
v1::KvLayout LayoutOf(uint32_t ranks, uint32_t rank) {
  v1::KvLayout layout;
  layout.set_layers(1);
  layout.set_tensors_per_layer(1);
  layout.set_kv_heads(1);
  layout.set_head_size(kChunkBytes);
  layout.set_element_type("uint8");
  layout.set_element_bytes(1);
  layout.set_block_tokens(1);
  layout.set_tp_size(ranks);
  layout.set_tp_rank(rank);
  return layout;
}

ipc::Task TaskOf(ipc::TaskKind kind, uint64_t cluster, std::chrono::milliseconds timeout,
                 uint8_t flags = 0) {
  return {.kind = kind,
          .flags = flags,
          .timeout_ms = static_cast<uint32_t>(timeout.count()),
          .transfer = {.target = cluster}};
}

}  // namespace

Application::Application(Timeline& time, Successes& successes, Session::Identity identity,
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
  const absl::Status added = session_->space().Add(
      {test::RegionOf(memory_[cache], id, kEndpoint, id << 20)},
      {{{kEndpoint, cache}, {id}, memory_[cache]->size() / kChunkBytes, kChunkBytes}});
  if (!added.ok()) time_.Violate(added.ToString());
}

void Application::Attach(Daemon& daemon) {
  session_ = std::make_unique<Session>(time_, daemon, identity_, ring_);
  daemons_hold_ = session_->memory();
  Fill(kOwn, 0, identity_.incarnation);
  for (const Cache cache : {kOwn, kOffered, kSlots, kInbox}) Register(cache);
}

void Application::Kill() {
  dead_ = true;
  session_.reset();
}

void Application::Detach() {
  if (session_ != nullptr) interrupted_ = session_->TakeCalls();
  session_.reset();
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

std::function<bool()> Application::Fetch(uint64_t tag,
                                         absl::FunctionRef<uint32_t(uint64_t, Done)> start,
                                         Done done) {
  const uint64_t slot = std::ranges::find(slots_, false, &Slot::busy) - slots_.begin();
  if (slot == kSlotsPerCache) {
    done(absl::ResourceExhaustedError("no slot is free"));
    return [] { return false; };
  }
  slots_[slot].busy = true;
  const auto has_bytes = [this, slot, tag] {
    return slots_[slot].taken_back || Holds(kSlots, slot, tag);
  };
  const auto had_bytes = std::make_shared<std::optional<bool>>();
  latest_ticket_ = start(
      slot, [this, slot, has_bytes, had_bytes, done = std::move(done)](const absl::Status& result) {
        *had_bytes = has_bytes();
        if (result.ok() && !has_bytes())
          time_.ViolateIfHonest("a pull or a claim succeeded with wrong bytes");
        Fill(kSlots, slot, kCanaryTag);
        slots_[slot] = {};
        done(result);
      });
  return [has_bytes, had_bytes] { return had_bytes->value_or(has_bytes()); };
}

void Application::Pull(const Application& source, std::chrono::milliseconds timeout, Done done,
                       std::optional<uint64_t> link) {
  const uint8_t flags =
      (time_.OneIn(4) ? ipc::Task::kChecksum : 0) | (link ? ipc::Task::kByHandle : 0);
  const ipc::Task task =
      TaskOf(ipc::TaskKind::kPull, link.value_or(source.identity_.cluster_id), timeout, flags);
  Fetch(
      source.identity_.incarnation,
      [&](uint64_t slot, Done ended) {
        return session_->Start(task, Select(kOwn, 0), Select(kSlots, slot), std::move(ended));
      },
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
  latest_ticket_ = session_->Start(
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
  *terms.add_layouts() = LayoutOf(1, 0);
  latest_ticket_ = session_->Start(
      TaskOf(ipc::TaskKind::kOffer, 0, lease), Select(kOffered, 0, kWholeCache),
      test::EncodeText(terms.SerializeAsString()), [this, hand_over](const absl::Status& result) {
        const auto landed =
            std::ranges::count_if(hand_over->landed, [](const auto& has) { return has(); });
        if (result.ok() && landed != hand_over->parts) {
          time_.ViolateIfHonest("an offer was done before all of its claims had landed");
        }
        successes_.hand_overs += result.ok() ? 1 : 0;
        Fill(kOffered, 0, kReusedTag);
        offering_ = false;
      });
  v1::Call ready;
  ready.mutable_advance()->set_offer(terms.id());
  ready.mutable_advance()->set_layers(1);
  session_->Start(TaskOf(ipc::TaskKind::kOwnCall, 0, lease),
                  test::EncodeText(ready.SerializeAsString()), test::Words(4), nullptr);
}

void Application::Claim(const std::shared_ptr<HandOver>& hand_over, uint32_t rank,
                        std::chrono::milliseconds timeout) {
  v1::ClaimTerms terms;
  terms.set_key(absl::StrCat(hand_over->tag));
  *terms.add_layouts() = LayoutOf(hand_over->parts, rank);
  terms.add_sources()->set_cluster_id(hand_over->source);
  terms.set_checksum(time_.OneIn(4));
  const auto start = [&](uint64_t slot, Done ended) {
    return session_->Start(TaskOf(ipc::TaskKind::kClaim, 0, timeout),
                           Select(kSlots, slot, kWholeCache),
                           test::EncodeText(terms.SerializeAsString()), std::move(ended));
  };
  hand_over->landed.push_back(Fetch(hand_over->tag, start, [](const absl::Status&) {}));
}

void Application::CancelLatest() { session_->Cancel(latest_ticket_); }

void Application::Recycle(bool destinations) {
  if (recycling_) {
    if (regions_[kOwn] != 0) return;
    Fill(kOwn, 0, identity_.incarnation);
    recycling_ = false;
    return Register(kOwn);
  }
  recycling_ = true;
  const Cache cache = destinations ? kSlots : kOwn;
  session_->Release(regions_[cache], cache, [this, cache](const absl::Status& result) {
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
