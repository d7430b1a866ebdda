// Gives a whole clean-up one deadline, although it may be thousands of calls. Any thread may call
// it.
//
// A program that ends frees its objects one by one, and none of those calls knows of the others. So
// once one has waited in vain, the later ones wait ever less, until the daemon answers again.

#ifndef NPULINK_CLIENT_CORE_SESSION_CLEANUP_BUDGET_H_
#define NPULINK_CLIENT_CORE_SESSION_CLEANUP_BUDGET_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/core/base/waiting.h"

namespace npulink::internal {

class CleanupBudget {
 public:
  // All of the process's sessions with the daemon at that socket share one.
  static CleanupBudget& Of(const std::string& socket);

  // Runs one step of a clean-up, which may wait for `usual` unless the daemon has been silent. The
  // step's deadline may have passed already.
  absl::Status Bound(Clock::duration usual, absl::FunctionRef<absl::Status(Deadline)> step);

  void NoteAnswer() { unanswered_ = 0; }

 private:
  // The steps that have reached their deadlines since the last answer, and when the latest did.
  std::atomic<uint32_t> unanswered_ = 0;
  std::atomic<Clock::time_point> latest_{};
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_CLEANUP_BUDGET_H_
