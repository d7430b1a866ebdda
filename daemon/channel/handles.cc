#include "daemon/channel/handles.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {
namespace {

using Reported = v1::GetChannelStatusResponse;

constexpr size_t kLookAhead = 32;

uint32_t SlotOf(uint64_t handle) { return static_cast<uint32_t>(handle); }
uint32_t GenerationOf(uint64_t handle) { return handle >> 32; }

char StatusOf(const Channel& channel) {
  if (channel.ready()) return Reported::READY;
  if (channel.state == ChannelState::kConnecting) return Reported::CONNECTING;
  return absl::IsDeadlineExceeded(channel.reason) ? Reported::TIMED_OUT : Reported::FAILED;
}

}  // namespace

Handles::Handles(driver::Executor& control, ChannelTable& channels) : control_(control) {
  channels.Watch([this](const Channel& channel) { OnChange(channel); });
}

const Handles::Slot* Handles::Table::Find(uint64_t handle) const {
  if (SlotOf(handle) >= slots.size()) return nullptr;
  const Slot& slot = slots[SlotOf(handle)];
  return slot.channel != nullptr && slot.generation == GenerationOf(handle) ? &slot : nullptr;
}

const Handles::Table& Handles::TableOf(uint32_t session) const {
  const auto found = tables_.find(session);
  return found == tables_.end() ? empty_ : found->second;
}

absl::Status Handles::CheckFree(uint32_t session, std::vector<uint64_t> handles) const {
  const std::vector<Slot>& slots = TableOf(session).slots;
  std::ranges::sort(handles, {}, SlotOf);
  for (size_t i = 0; i < handles.size(); ++i) {
    const uint32_t slot = SlotOf(handles[i]);
    if (slot >= kMaxSlots) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a process may have ", kMaxSlots, " channels"));
    }
    if (GenerationOf(handles[i]) == 0 || (i > 0 && slot == SlotOf(handles[i - 1])) ||
        (slot < slots.size() && slots[slot].channel != nullptr)) {
      return absl::AlreadyExistsError(
          absl::StrCat("handle 0x", absl::Hex(handles[i]), " is taken"));
    }
  }
  return absl::OkStatus();
}

void Handles::Add(Channel& channel) {
  Table& table = tables_[channel.endpoint->owner.session];
  const uint32_t slot = SlotOf(channel.number);
  if (slot >= table.slots.size()) table.slots.resize(slot + 1);
  table.slots[slot] = {&channel, GenerationOf(channel.number), StatusOf(channel)};
  ++table.used;
}

Channel* Handles::Find(uint32_t session, uint64_t handle) const {
  const Slot* slot = TableOf(session).Find(handle);
  return slot == nullptr ? nullptr : slot->channel;
}

void Handles::OnChange(const Channel& channel) {
  if (channel.kind != Channel::Kind::kKeyed || channel.state == ChannelState::kConnecting) return;
  const auto table = tables_.find(channel.endpoint->owner.session);
  Slot& slot = table->second.slots[SlotOf(channel.number)];
  slot.status = StatusOf(channel);
  if (channel.state == ChannelState::kClosed) {
    slot = {};
    if (--table->second.used == 0) tables_.erase(table);
  }
  if (waiters_.empty() || std::exchange(recheck_posted_, true)) return;
  control_.Post([this] { Recheck(); });
}

absl::StatusOr<std::string> Handles::Statuses(uint32_t session,
                                              absl::Span<const uint64_t> handles) const {
  const Table& table = TableOf(session);
  std::string statuses(handles.size(), '\0');
  for (size_t i = 0; i < handles.size(); ++i) {
    // In a shuffled list, every slot misses the cache.
    if (const size_t ahead = i + kLookAhead;
        ahead < handles.size() && SlotOf(handles[ahead]) < table.slots.size()) {
      __builtin_prefetch(&table.slots[SlotOf(handles[ahead])]);
    }
    const Slot* slot = table.Find(handles[i]);
    if (slot == nullptr) {
      return absl::NotFoundError(absl::StrCat("entry ", i, ", 0x", absl::Hex(handles[i]),
                                              ", is not an open channel of this process"));
    }
    statuses[i] = slot->status;
  }
  return statuses;
}

void Handles::Await(uint32_t session, absl::Span<const uint64_t> handles,
                    std::chrono::milliseconds patience, Report report) {
  absl::StatusOr<std::string> now = Statuses(session, handles);
  const size_t connecting = now.ok() ? now->find(char{Reported::CONNECTING}) : std::string::npos;
  if (connecting == std::string::npos || patience.count() == 0) return report(std::move(now));
  const uint64_t id = ++last_waiter_;
  waiters_[id] = {session, handles, connecting, std::move(report),
                  control_.After(patience, [this, id] { Answer(id); })};
}

void Handles::Recheck() {
  recheck_posted_ = false;
  for (auto next = waiters_.begin(); next != waiters_.end();) {
    auto& [id, waiter] = *next++;
    const Table& table = TableOf(waiter.session);
    for (; waiter.settled < waiter.handles.size(); ++waiter.settled) {
      const Slot* slot = table.Find(waiter.handles[waiter.settled]);
      if (slot != nullptr && slot->status == Reported::CONNECTING) break;
    }
    if (waiter.settled == waiter.handles.size()) Answer(id);
  }
}

void Handles::Answer(uint64_t waiter) {
  const auto entry = waiters_.extract(waiter);
  entry.mapped().report(Statuses(entry.mapped().session, entry.mapped().handles));
}

}  // namespace npulink::daemon
