#include "client/core/base/fork_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "proto/base/mutex.h"

namespace npulink::internal {
namespace {

std::atomic<bool> forked{false};

// This lock is held across fork, so that the child finds the list whole.
base::Mutex descriptors_mutex;

std::vector<int>& Descriptors() {
  static auto* const descriptors = new std::vector<int>;
  return *descriptors;
}

void BeforeFork() ABSL_EXCLUSIVE_LOCK_FUNCTION(descriptors_mutex) { descriptors_mutex.lock(); }
void ResumeParent() ABSL_UNLOCK_FUNCTION(descriptors_mutex) { descriptors_mutex.unlock(); }

void EnterChild() ABSL_UNLOCK_FUNCTION(descriptors_mutex) {
  forked.store(true, std::memory_order_relaxed);
  for (const int fd : Descriptors()) close(fd);
  Descriptors().clear();
  descriptors_mutex.unlock();
}

}  // namespace

void ArmForkGuard() {
  static std::once_flag once;
  std::call_once(once, [] {
    Descriptors();
    pthread_atfork(BeforeFork, ResumeParent, EnterChild);
  });
}

bool InForkedChild() { return forked.load(std::memory_order_relaxed); }

absl::Status CheckNotForked() {
  if (!InForkedChild()) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "this process was forked after its parent had used npulink, so it cannot use it; spawn the "
      "process instead (fork and exec, or multiprocessing's \"spawn\"), or fork before first use");
}

ClosedInChildren::ClosedInChildren(int fd) : fd_(fd) {
  const base::Lock lock(descriptors_mutex);
  Descriptors().push_back(fd_);
}

ClosedInChildren::~ClosedInChildren() {
  const base::Lock lock(descriptors_mutex);
  std::erase(Descriptors(), fd_);
}

}  // namespace npulink::internal
