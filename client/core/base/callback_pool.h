// The threads that run the application's host functions and failure handlers. Any thread may call
// it.

#ifndef NPULINK_CLIENT_CORE_BASE_CALLBACK_POOL_H_
#define NPULINK_CLIENT_CORE_BASE_CALLBACK_POOL_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"

namespace npulink::internal {

// It has one thread, and another for each job that blocks while more are waiting. Those end when
// they have been idle for a while.
class CallbackPool {
 public:
  CallbackPool();
  CallbackPool(const CallbackPool&) = delete;
  CallbackPool& operator=(const CallbackPool&) = delete;
  // Waits for nothing, since a job may be the caller. Queued jobs still run.
  ~CallbackPool();

  // This must come before the first Post. A repeat does nothing.
  absl::Status Start();
  // The job is also destroyed on the pool's thread.
  void Post(std::function<void()> job);

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_BASE_CALLBACK_POOL_H_
