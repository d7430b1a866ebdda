#include "daemon/link/journal.h"

#include <algorithm>
#include <atomic>

namespace npulink::daemon {

std::vector<std::pair<uint32_t, ipc::LinkRecord>> LinkJournal::Load() {
  std::vector<std::pair<uint32_t, ipc::LinkRecord>> records;
  if (used_ != 0) return records;
  used_ = std::min(ring_->journal_slots_used.load(), ipc::kJournalSlots);
  for (uint32_t slot = 0; slot < used_; ++slot) {
    ipc::LinkRecord record = ring_->journal[slot];
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    record.remote_name.back() = record.daemon_address.back() = '\0';
    record.endpoint == 0 ? free_.push_back(slot) : records.push_back({slot, record});
  }
  return records;
}

std::optional<uint32_t> LinkJournal::Write(const ipc::LinkRecord& record) {
  if (free_.empty()) {
    if (used_ == ipc::kJournalSlots) return std::nullopt;
    free_.push_back(used_++);
    ring_->journal_slots_used.store(used_);
  }
  const uint32_t slot = free_.back();
  free_.pop_back();
  ipc::LinkRecord unfinished = record;
  unfinished.endpoint = 0;
  ring_->journal[slot] = unfinished;
  std::atomic_ref(ring_->journal[slot].endpoint).store(record.endpoint);
  return slot;
}

void LinkJournal::Erase(uint32_t slot) {
  std::atomic_ref(ring_->journal[slot].endpoint).store(0);
  free_.push_back(slot);
}

}  // namespace npulink::daemon
