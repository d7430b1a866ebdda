#include "client/cann/hcomm/channel_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::hcomm {
namespace {

uint32_t SlotOf(ChannelHandle handle) { return static_cast<uint32_t>(handle); }

absl::Status NotOfDevice(size_t index, ChannelHandle handle, int device) {
  return absl::NotFoundError(absl::StrCat("entry ", index, ", 0x", absl::Hex(handle),
                                          ", is not a live channel of this process on device ",
                                          device));
}

}  // namespace

ChannelTable& ChannelTable::Shared() {
  static auto* const table = new ChannelTable;
  return *table;
}

void ChannelTable::Add(int device, absl::Span<const ChannelId> ids,
                       std::vector<std::shared_ptr<const Terms>> terms) {
  const auto slot_of = [](ChannelId id) { return SlotOf(static_cast<ChannelHandle>(id)); };
  const size_t slots = size_t{slot_of(std::ranges::max(ids, {}, slot_of))} + 1;
  const base::Lock lock(mutex_);
  if (slots > entries_.size()) {
    entries_.resize(slots);
    devices_.resize(slots, kFree);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    entries_[slot_of(ids[i])] = {ids[i], std::move(terms[i])};
    devices_[slot_of(ids[i])] = device;
  }
}

ChannelTable::Entry* ChannelTable::EntryOf(ChannelHandle handle) {
  if (SlotOf(handle) >= entries_.size()) return nullptr;
  Entry& entry = entries_[SlotOf(handle)];
  return entry.terms != nullptr && entry.id == ChannelId{handle} ? &entry : nullptr;
}

absl::Status ChannelTable::Remove(int device, absl::Span<const ChannelHandle> handles,
                                  std::vector<Entry>& removed) {
  const base::Lock lock(mutex_);
  for (size_t i = 0; i < handles.size(); ++i) {
    Entry* const entry = EntryOf(handles[i]);
    if (entry == nullptr || devices_[SlotOf(handles[i])] != device) {
      return NotOfDevice(i, handles[i], device);
    }
    removed.push_back(std::exchange(*entry, {}));
    devices_[SlotOf(handles[i])] = kFree;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Channel>> ChannelTable::Find(ChannelHandle handle) {
  const base::Lock lock(mutex_);
  Entry* const entry = EntryOf(handle);
  if (entry == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("0x", absl::Hex(handle), " is not a live channel of this process"));
  }
  if (entry->channel == nullptr)
    entry->channel = std::make_shared<Channel>(entry->id, entry->terms);
  return entry->channel;
}

absl::Status ChannelTable::CheckSlots(int device, absl::Span<const ChannelHandle> handles) const {
  const base::Lock lock(mutex_);
  for (size_t i = 0; i < handles.size(); ++i) {
    const uint32_t slot = SlotOf(handles[i]);
    if (slot >= devices_.size() || devices_[slot] != device) {
      return NotOfDevice(i, handles[i], device);
    }
  }
  return absl::OkStatus();
}

}  // namespace npulink::hcomm
