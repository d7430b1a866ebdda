// One thread that serves descriptors, timers, posted work and polled rings.

#ifndef NPULINK_DRIVER_RUNTIME_EVENT_LOOP_H_
#define NPULINK_DRIVER_RUNTIME_EVENT_LOOP_H_

#include <atomic>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver {

class EventLoop final : public Executor {
 public:
  // Work that the loop looks for on every turn while it is awake.
  class Poller {
   public:
    virtual ~Poller() = default;
    // Does a bounded amount of work. True keeps the loop from sleeping after this turn.
    virtual bool Poll() = 0;
    // The loop is about to sleep, and stops polling this until it is activated again. False
    // prevents both, because work has slipped in.
    virtual bool Rest() = 0;

   private:
    friend class EventLoop;
    bool active_ = false;
  };

  struct Unwatch {
    void operator()(EventLoop* loop) const;
    int fd;
    uint64_t id;
  };
  // Destroy it on the loop's thread, before the descriptor is closed. The handler itself may do so.
  using Watch = std::unique_ptr<EventLoop, Unwatch>;
  using Handler = absl::AnyInvocable<void(uint32_t events)>;

  static absl::StatusOr<std::unique_ptr<EventLoop>> Start(const std::string& thread_name);
  ~EventLoop() override;

  // Joins the thread. The caller then counts as the loop's thread.
  void Stop();
  // For a stopped loop: runs what was posted, and says whether there was any.
  bool RunPosted();

  void Post(Callback callback) override;

  // From another thread: runs `function` on the loop and waits for its result.
  template <typename Function>
  auto Await(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    Post(std::move(task));
    return result.get();
  }

  // The rest only from the loop's thread.
  Clock::time_point Now() const override { return Clock::now(); }
  absl::StatusOr<Watch> WatchFd(int fd, uint32_t events, Handler handler);
  void Activate(Poller* poller);
  // Before the poller is destroyed.
  void Deactivate(Poller* poller);
  // More work is likely within microseconds, so spin briefly rather than pay for a wake-up.
  void StayAwake();

 private:
  EventLoop(base::UniqueFd epoll, base::UniqueFd wake_up);

  TimerKey AddTimer(Clock::time_point due, Callback callback) override;
  void RemoveTimer(TimerKey key) override;

  void Run();
  void RunTimers();
  bool RunPollers();
  // Returns epoll's time-out, which is 0 if the loop must not sleep after all.
  int PrepareToSleep();
  void RunHandlers(int timeout_ms);

  const base::UniqueFd epoll_;
  const base::UniqueFd wake_up_;

  base::Mutex mutex_;
  std::vector<Callback> from_other_threads_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_posts_ = false;
  std::atomic<bool> asleep_ = false;

  std::vector<Callback> posted_;
  std::vector<Callback> running_;
  std::map<TimerKey, Callback> timers_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Handler>> handlers_;
  std::vector<Poller*> pollers_;  // Null where one was deactivated in this turn.
  uint64_t last_id_ = 0;
  Clock::time_point awake_until_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_EVENT_LOOP_H_
