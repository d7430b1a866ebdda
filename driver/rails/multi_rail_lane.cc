#include "driver/rails/multi_rail_lane.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace npulink::driver {
namespace {

using rails::Frame;

// A dead rail reports nothing, and neither does a frozen peer. So a single rail is given up only if
// it stays silent while another answers: after about 400 ms.
constexpr std::chrono::milliseconds kCheckPeriod{50};
constexpr int kMaxStrikes = 7;

// Bounds what the other end has to keep when we have no messages of our own to acknowledge with.
constexpr uint64_t kMessagesPerAcknowledgement = 64;

// Reads that wait for a message which takes another rail. If an honest peer ever has more, it asks
// for them again when the rail has failed.
constexpr size_t kMaxEarlyReads = 1 << 16;

uint32_t ViaOf(const rails::Rail& rail, uint32_t epoch) { return epoch * kMaxRails + rail.index(); }
uint32_t ViaOf(const rails::Rail& rail) { return ViaOf(rail, rail.epoch()); }

}  // namespace

MultiRailLane::MultiRailLane(Executor& loop, Listener& listener, Options options)
    : loop_(loop),
      listener_(listener),
      max_chunk_bytes_(options.max_chunk_bytes),
      silence_limit_(std::max<Clock::duration>(options.silence_limit, kGrace)) {
  Owner& owner = *this;
  for (RailSpec& spec : options.rails) {
    members_.push_back(
        {std::make_unique<Rail>(loop, owner, members_.size(), options.dials, std::move(spec))});
  }
}

void MultiRailLane::SendOffer(std::string offer) {
  offers_.push_back(std::move(offer));
  offer_timer_ = loop_.After({}, [this] {
    for (const std::string& next : std::exchange(offers_, {})) listener_.OnDescription(next);
  });
}

void MultiRailLane::Connect(absl::string_view remote_description) {
  const auto offer = rails::Take<rails::Offer>(remote_description);
  if (!offer || offer->rail >= members_.size()) return;
  members_[offer->rail].rail->OnOffer(*offer, remote_description);
}

void MultiRailLane::OnRailUp(Rail& /*rail*/) {
  grace_ = {};
  Resume();
  if (std::exchange(was_up_, true)) return;
  heartbeat_.emplace(
      loop_, silence_limit_, silence_limit_, [this] { PingAll(); }, [this] { OnSilence(); });
  listener_.OnUp();
}

void MultiRailLane::OnRailDown(Rail& rail, const absl::Status& reason) {
  Member& member = members_[rail.index()];
  member.use = {};
  last_failure_ = reason;
  // Waiting would make a shortage at this end look like a silent peer.
  if (!was_up_ && absl::IsResourceExhausted(reason)) {
    grace_ = loop_.After({}, [this, reason] { GoDown(reason); });
  }
  for (auto& [key, asked] : asked_) {
    if (asked.member != &member) continue;
    asked.member = nullptr;
    asked.failed_via = ViaOf(rail);
  }
  const bool carried_messages = messenger_ == &member;
  if (carried_messages) messenger_ = nullptr;
  Resume();
  if (!carried_messages || messenger_ != nullptr) return;
  grace_ = loop_.After(kGrace, [this] { GoDown(last_failure_); });
}

void MultiRailLane::OnRailFenced(Rail& rail, uint32_t epoch) {
  for (auto& [key, asked] : asked_) {
    if (asked.failed_via == ViaOf(rail, epoch)) asked.failed_via.reset();
  }
  Resume();
}

void MultiRailLane::OnSilence() {
  const absl::Status reason = absl::DeadlineExceededError(
      absl::StrCat("nothing has come through on any rail for ",
                   silence_limit_ / std::chrono::milliseconds(1), " ms"));
  const bool any_up = messenger_ != nullptr;
  for (Member& member : members_) {
    if (member.rail->up()) member.rail->Fail(reason);
  }
  GoDown(any_up ? reason : last_failure_);
}

void MultiRailLane::GoDown(const absl::Status& reason) {
  listener_.OnDown(reason);
  grace_ = {};
  heartbeat_.reset();
}

void MultiRailLane::Resume() {
  if (messenger_ == nullptr) {
    const auto up = std::ranges::find_if(members_, [](const Member& m) { return m.rail->up(); });
    if (up == members_.end()) return;
    messenger_ = &*up;
    for (std::string& message : unacknowledged_) Transmit(message);
  }
  for (auto& [key, asked] : asked_) {
    if (asked.member == nullptr && !asked.failed_via) Assign(asked);
  }
}

void MultiRailLane::Send(absl::string_view message) {
  unacknowledged_.push_back(rails::Encode(Frame{Frame::Kind::kMessage, ++sent_}, message));
  if (messenger_ != nullptr) Transmit(unacknowledged_.back());
}

void MultiRailLane::Transmit(std::string& message) {
  delivered_when_told_ = delivered_;
  std::memcpy(&message[offsetof(Frame, acknowledged)], &delivered_, sizeof(delivered_));
  messenger_->rail->lane().Send(message);
  ArmCheck();
}

void MultiRailLane::SendFrame(Member& member, Frame::Kind kind) {
  delivered_when_told_ = delivered_;
  member.rail->lane().Send(rails::Encode(Frame{kind, sent_, delivered_}));
}

void MultiRailLane::OnRailFrame(Rail& rail, const Frame& frame, absl::string_view body) {
  if (heartbeat_) heartbeat_->Heard();
  Member& member = members_[rail.index()];
  while (!unacknowledged_.empty() && sent_ - unacknowledged_.size() < frame.acknowledged) {
    unacknowledged_.pop_front();
  }
  if (frame.kind == Frame::Kind::kBarrier) member.use.their_barrier = frame.sequence;
  // A sender that changes rails begins again at its oldest message, so any other is a repeat.
  if (frame.kind == Frame::Kind::kMessage && frame.sequence == delivered_ + 1) Deliver(body);
  if (frame.kind == Frame::Kind::kPing ||
      delivered_ - delivered_when_told_ >= kMessagesPerAcknowledgement) {
    SendFrame(member, Frame::Kind::kPong);
  }
}

void MultiRailLane::Deliver(absl::string_view message) {
  ++delivered_;
  listener_.OnMessage(message);
  for (Member& member : members_) {
    auto& early = member.use.early_reads;
    for (; !early.empty() && early.front().first <= delivered_; early.pop_front()) {
      listener_.OnRead(early.front().second);
    }
  }
}

void MultiRailLane::Read(const Chunk& chunk, Window destination) {
  Asked& asked = asked_[{chunk.transfer, chunk.offset}] = {chunk, std::move(destination)};
  if (messenger_ != nullptr) Assign(asked);
}

void MultiRailLane::Assign(Asked& asked) {
  const auto load = [](const Member& member) {
    return std::pair(member.use.strikes, member.use.bytes_asked);
  };
  Member* chosen = messenger_;
  for (Member& member : members_) {
    if (member.rail->up() && load(member) < load(*chosen)) chosen = &member;
  }
  if (chosen != messenger_ && !unacknowledged_.empty() &&
      std::exchange(chosen->use.our_barrier, sent_) != sent_) {
    SendFrame(*chosen, Frame::Kind::kBarrier);
  }
  asked.member = chosen;
  chosen->use.bytes_asked += asked.chunk.length;
  chosen->rail->lane().Read(asked.chunk, asked.window);
  ArmCheck();
}

void MultiRailLane::OnRailRead(Rail& rail, const Chunk& chunk) {
  Chunk marked = chunk;
  marked.via = ViaOf(rail);
  Use& use = members_[rail.index()].use;
  if (use.their_barrier <= delivered_) return listener_.OnRead(marked);
  if (use.early_reads.size() > kMaxEarlyReads) return;
  use.early_reads.emplace_back(use.their_barrier, marked);
  if (use.early_reads.size() <= kMaxEarlyReads) return;
  rail.FailSoon(absl::UnavailableError("too many reads wait for a message that has not come"));
}

void MultiRailLane::Serve(const Chunk& chunk, Window source) {
  Rail& rail = *members_[chunk.via % kMaxRails].rail;
  // If that lane is gone, the other end will ask again.
  if (!rail.up() || ViaOf(rail) != chunk.via) return;
  rail.report().bytes_sent += chunk.length;
  rail.lane().Serve(chunk, std::move(source));
}

void MultiRailLane::OnRailArrived(const Chunk& chunk, Window window, const absl::Status& result) {
  // An answer to a ping may wait behind many chunks.
  if (heartbeat_) heartbeat_->Heard();
  const auto asked = asked_.find({chunk.transfer, chunk.offset});
  if (asked == asked_.end()) return;
  asked->second.member->use.bytes_asked -= chunk.length;
  asked_.erase(asked);
  listener_.OnArrived(chunk, std::move(window), result);
}

void MultiRailLane::CancelReads(uint64_t transfer) {
  for (auto next = asked_.lower_bound({transfer, 0});
       next != asked_.end() && next->first.first == transfer; next = asked_.erase(next)) {
    Member* member = next->second.member;
    if (member == nullptr) continue;
    member->use.bytes_asked -= next->second.chunk.length;
    member->rail->lane().CancelReads(transfer);
  }
}

void MultiRailLane::CancelServes(uint64_t transfer) {
  for (const Member& member : members_) {
    if (member.rail->up()) member.rail->lane().CancelServes(transfer);
  }
}

void MultiRailLane::Ping(Member& member) {
  if (member.rail->up() && !std::exchange(member.use.pinged, true)) {
    SendFrame(member, Frame::Kind::kPing);
  }
}

void MultiRailLane::PingAll() {
  for (Member& member : members_) {
    // What came before the ping does not answer it.
    if (!check_) member.rail->TakeHeard();
    Ping(member);
  }
  ArmCheck();
}

void MultiRailLane::ArmCheck() {
  if (!check_) check_ = loop_.After(kCheckPeriod, [this] { Check(); });
}

void MultiRailLane::Check() {
  check_.reset();
  bool any_heard = false;
  bool any_silent = false;
  bool any_waiting = false;
  for (Member& member : members_) {
    Use& use = member.use;
    const bool heard = member.rail->up() && member.rail->TakeHeard();
    if (heard) use.pinged = false;
    const bool waiting =
        use.pinged || use.bytes_asked > 0 || (&member == messenger_ && !unacknowledged_.empty());
    use.silent = waiting && !heard;
    if (!use.silent) use.strikes = 0;
    any_heard |= heard;
    any_silent |= use.silent;
    any_waiting |= waiting;
  }
  for (Member& member : members_) {
    if (member.use.silent && any_heard && ++member.use.strikes >= kMaxStrikes) {
      member.rail->Fail(absl::DeadlineExceededError("it is silent while another rail answers"));
    } else if (any_silent) {
      Ping(member);
    }
  }
  if (any_waiting) ArmCheck();
}

}  // namespace npulink::driver
