#include "daemon/channel/handles.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {
namespace {

using Reported = v1::GetChannelStatusResponse;

uint32_t SlotOf(uint64_t handle) { return static_cast<uint32_t>(handle); }
uint32_t GenerationOf(uint64_t handle) { return handle >> 32; }

Reported::Status StatusOf(const Channel& channel) {
  if (channel.ready()) return Reported::READY;
  if (channel.state == ChannelState::kConnecting) return Reported::CONNECTING;
  return absl::IsDeadlineExceeded(channel.reason) ? Reported::TIMED_OUT : Reported::FAILED;
}

uint32_t MarkOf(const Channel& channel) {
  return GenerationOf(channel.handle) << 2 | StatusOf(channel);
}

constexpr char kUnknownHandle = 4;

char Lookup(absl::Span<const uint32_t> marks, uint64_t handle) {
  const uint32_t mark = SlotOf(handle) < marks.size() ? marks[SlotOf(handle)] : 0;
  return mark != 0 && mark >> 2 == GenerationOf(handle) ? static_cast<char>(mark & 3)
                                                        : kUnknownHandle;
}

}  // namespace

Handles::Handles(driver::Executor& control, ChannelTable& channels) : control_(control) {
  channels.Watch([this](const Channel& channel) { OnChange(channel); });
}

const Handles::Table& Handles::TableOf(uint32_t session) const {
  const auto found = tables_.find(session);
  return found == tables_.end() ? empty_ : found->second;
}

absl::Status Handles::CheckFree(uint32_t session, std::vector<uint64_t> handles) const {
  const std::vector<uint32_t>& marks = TableOf(session).marks;
  std::ranges::sort(handles, {}, SlotOf);
  for (size_t i = 0; i < handles.size(); ++i) {
    const uint32_t slot = SlotOf(handles[i]);
    if (slot >= kMaxSlots) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a process may have ", kMaxSlots, " channels"));
    }
    if (GenerationOf(handles[i]) == 0 || GenerationOf(handles[i]) >= kGenerations ||
        (i > 0 && slot == SlotOf(handles[i - 1])) || (slot < marks.size() && marks[slot] != 0)) {
      return absl::AlreadyExistsError(
          absl::StrCat("handle 0x", absl::Hex(handles[i]), " is taken"));
    }
  }
  return absl::OkStatus();
}

void Handles::Add(Channel& channel) {
  Table& table = tables_[channel.endpoint->owner.session];
  const uint32_t slot = SlotOf(channel.handle);
  if (slot >= table.marks.size()) {
    table.marks.resize(slot + 1);
    table.channels.resize(slot + 1);
  }
  table.marks[slot] = MarkOf(channel);
  table.channels[slot] = &channel;
  ++table.used;
}

Channel* Handles::Find(uint32_t session, uint64_t handle) const {
  const Table& table = TableOf(session);
  return Lookup(table.marks, handle) != kUnknownHandle ? table.channels[SlotOf(handle)] : nullptr;
}

void Handles::OnChange(const Channel& channel) {
  if (channel.kind != Channel::Kind::kKeyed || channel.state == ChannelState::kConnecting) return;
  const auto table = tables_.find(channel.endpoint->owner.session);
  const bool closed = channel.state == ChannelState::kClosed;
  table->second.marks[SlotOf(channel.handle)] = closed ? 0 : MarkOf(channel);
  if (closed && --table->second.used == 0) tables_.erase(table);
  if (waiters_.empty() || std::exchange(recheck_posted_, true)) return;
  control_.Post([this] { Recheck(); });
}

absl::StatusOr<std::string> Handles::Statuses(uint32_t session,
                                              absl::Span<const uint64_t> handles) const {
  const absl::Span<const uint32_t> marks = TableOf(session).marks;
  std::string statuses(handles.size(), '\0');
  std::ranges::transform(handles, statuses.begin(),
                         [marks](uint64_t handle) { return Lookup(marks, handle); });
  const size_t unknown = statuses.find(kUnknownHandle);
  if (unknown == std::string::npos) return statuses;
  return absl::NotFoundError(absl::StrCat("entry ", unknown, ", 0x", absl::Hex(handles[unknown]),
                                          ", is not an open channel of this process"));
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
      if (Lookup(table.marks, waiter.handles[waiter.settled]) == Reported::CONNECTING) break;
    }
    if (waiter.settled == waiter.handles.size()) Answer(id);
  }
}

void Handles::Answer(uint64_t waiter) {
  const auto entry = waiters_.extract(waiter);
  entry.mapped().report(Statuses(entry.mapped().session, entry.mapped().handles));
}

}  // namespace npulink::daemon
