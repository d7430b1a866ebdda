#include "client/core/session/cleanup_budget.h"

#include <algorithm>
#include <map>

#include "proto/base/mutex.h"

namespace npulink::internal {
namespace {

// Each further step gets half as much, so all of them together take twice this.
constexpr std::chrono::milliseconds kSecondWait{1000};
constexpr uint32_t kMostHalvings = 16;

}  // namespace

CleanupBudget& CleanupBudget::Of(const std::string& socket) {
  static base::Mutex mutex;
  // The map is never destroyed, since sessions may end after the process's static objects.
  static auto* const all = new std::map<std::string, CleanupBudget>;
  const base::Lock lock(mutex);
  return (*all)[socket];
}

absl::Status CleanupBudget::Bound(Clock::duration usual,
                                  absl::FunctionRef<absl::Status(Deadline)> step) {
  const Clock::time_point now = Clock::now();
  Clock::duration patience = usual;
  if (const uint32_t unanswered = unanswered_; unanswered != 0) {
    // The time that the program has spent on other things is credited, so that a step which comes
    // much later is not taken for part of the same clean-up.
    const Clock::duration share = kSecondWait / (1 << std::min(unanswered - 1, kMostHalvings));
    patience = std::min(usual, std::max(share, (now - latest_.load()) / 2));
  }
  const Deadline deadline = now + std::chrono::floor<std::chrono::milliseconds>(patience);
  absl::Status result = step(deadline);
  if (const Clock::time_point end = Clock::now(); end >= deadline) {
    latest_ = end;
    ++unanswered_;
  }
  return result;
}

}  // namespace npulink::internal
