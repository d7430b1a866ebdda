#include "client/cann/hixl/connect_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/base/threads.h"

namespace npulink::hixl {

ConnectPool::~ConnectPool() {
  {
    const base::Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status ConnectPool::Submit(Task task) {
  const base::Lock lock(mutex_);
  if (queue_.size() >= capacity_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue of connects and disconnects is full at ", capacity_,
                     "; try again later, or raise connect_pool.task_queue_capacity"));
  }
  if (threads_.size() < max_threads_ && threads_.size() <= running_.size() + queue_.size()) {
    ASSIGN_OR_RETURN(std::thread thread, base::StartThread("npulink-hixl", [this] { Work(); }));
    threads_.push_back(std::move(thread));
  }
  Progress& progress = progress_[task.name];
  progress = {task.while_queued, progress.unfinished + 1};
  queue_.push_back(std::move(task));
  changed_.notify_one();
  return absl::OkStatus();
}

ConnectPool::Phase ConnectPool::PhaseOf(const std::string& name) const {
  const base::Lock lock(mutex_);
  const auto found = progress_.find(name);
  return found == progress_.end() ? Phase::NOT_CONNECT : found->second.phase;
}

std::map<ge::AscendString, ConnectPool::Phase> ConnectPool::Phases() const {
  std::map<ge::AscendString, Phase> phases;
  const base::Lock lock(mutex_);
  for (const auto& [name, progress] : progress_) {
    phases.emplace(ge::AscendString(name.data(), name.size()), progress.phase);
  }
  return phases;
}

void ConnectPool::Work() {
  base::Lock lock(mutex_);
  while (!stopping_) {
    const auto next = std::find_if(queue_.begin(), queue_.end(), [this](const Task& queued) {
      mutex_.AssertHeld();
      return !running_.contains(queued.name);
    });
    if (next == queue_.end()) {
      changed_.wait(lock);
      continue;
    }
    const Task task = std::move(*next);
    queue_.erase(next);
    running_.insert(task.name);
    Progress& progress = progress_.at(task.name);
    if (progress.unfinished == 1) progress.phase = task.while_running;

    lock.unlock();
    const Phase outcome = task.run();
    lock.lock();

    running_.erase(task.name);
    if (--progress.unfinished > 0) {
      changed_.notify_one();
    } else if (outcome == Phase::NOT_CONNECT) {
      progress_.erase(task.name);
    } else {
      progress.phase = outcome;
    }
  }
}

}  // namespace npulink::hixl
