#include "client/cann/common/reports.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "npulink/stream.h"

namespace npulink::cann {

bool Reports::Subscribe(uint32_t stream, uint64_t thread) {
  const base::Lock lock(mutex_);
  return thread_of_.emplace(stream, thread).second;
}

bool Reports::Unsubscribe(uint32_t stream, std::optional<uint64_t> thread) {
  const base::Lock lock(mutex_);
  const auto entry = thread_of_.find(stream);
  if (entry == thread_of_.end() || thread.value_or(entry->second) != entry->second) return false;
  thread_of_.erase(entry);
  changed_.notify_all();
  return true;
}

std::optional<uint64_t> Reports::ThreadOf(uint32_t stream) const {
  const base::Lock lock(mutex_);
  const auto entry = thread_of_.find(stream);
  return entry == thread_of_.end() ? std::nullopt : std::optional(entry->second);
}

void Reports::Post(uint32_t stream, uint64_t thread, std::function<void()> callback) {
  const base::Lock lock(mutex_);
  posted_.push_back({stream, thread, std::move(callback)});
  changed_.notify_all();
}

void Reports::Drop(uint32_t stream) {
  // Destroyed after the lock is released, since a callback may own the end of a task.
  std::list<Posted> dropped;
  const base::Lock lock(mutex_);
  for (auto next = posted_.begin(); next != posted_.end();) {
    const auto entry = next++;
    if (entry->stream == stream) dropped.splice(dropped.end(), posted_, entry);
  }
  changed_.notify_all();
}

absl::StatusOr<std::function<void()>> Reports::Take(uint64_t thread,
                                                    std::chrono::milliseconds timeout) {
  base::Lock lock(mutex_);
  auto oldest = posted_.end();
  const auto settled = [&] {
    mutex_.AssertHeld();
    oldest = std::find_if(posted_.begin(), posted_.end(),
                          [&](const Posted& posted) { return posted.thread == thread; });
    return oldest != posted_.end() ||
           std::none_of(thread_of_.begin(), thread_of_.end(),
                        [&](const auto& entry) { return entry.second == thread; });
  };
  if (timeout == kForever) {
    changed_.wait(lock, settled);
  } else if (!changed_.wait_for(lock, timeout, settled)) {
    return absl::DeadlineExceededError(
        absl::StrCat("no callback came within ", timeout.count(), " ms"));
  }
  if (oldest == posted_.end()) {
    return absl::NotFoundError("this thread serves no stream; call aclrtSubscribeReport");
  }
  std::function<void()> callback = std::move(oldest->callback);
  posted_.erase(oldest);
  return callback;
}

}  // namespace npulink::cann
