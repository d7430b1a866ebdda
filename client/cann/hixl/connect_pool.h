// Runs connects and disconnects in the background: those of one name in order, and different names
// side by side. Threads start when there is work for them. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HIXL_CONNECT_POOL_H_
#define NPULINK_CLIENT_CANN_HIXL_CONNECT_POOL_H_

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "hixl/hixl_types.h"
#include "proto/base/mutex.h"

namespace npulink::hixl {

class ConnectPool {
 public:
  using Phase = ::hixl::AsyncConnectStatus;

  struct Task {
    std::string name;
    Phase while_queued{};
    Phase while_running{};
    // Gives the phase that follows.
    std::function<Phase()> run;
  };

  ConnectPool(size_t threads, size_t capacity) : max_threads_(threads), capacity_(capacity) {}
  // Drops the queued tasks, and waits for the running ones.
  ~ConnectPool();

  // kResourceExhausted if `capacity` tasks are waiting.
  absl::Status Submit(Task task);

  // That of the name's latest task.
  Phase PhaseOf(const std::string& name) const;
  // All but NOT_CONNECT.
  std::map<ge::AscendString, Phase> Phases() const;

 private:
  struct Progress {
    Phase phase{};
    size_t unfinished = 0;
  };

  void Work();

  const size_t max_threads_;
  const size_t capacity_;
  mutable base::Mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Task> queue_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> running_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Progress> progress_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_CONNECT_POOL_H_
