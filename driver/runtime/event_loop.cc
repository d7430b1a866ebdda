#include "driver/runtime/event_loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "proto/base/yielder.h"

namespace npulink::driver {
namespace {

// A chain of posts runs without a system call in between, but cannot starve the descriptors.
constexpr int kPostRoundsPerTurn = 16;
constexpr std::chrono::microseconds kLongestTurn{40};
constexpr uint64_t kWakeUpId = 0;

thread_local const EventLoop* this_threads_loop = nullptr;

}  // namespace

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Start(const std::string& thread_name) {
  base::UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  base::UniqueFd wake_up(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // Edge-triggered, each write is an event, and the counter never has to be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = kWakeUpId}};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, wake_up.get(), &event) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create an event loop");
  }
  std::unique_ptr<EventLoop> loop(new EventLoop(std::move(epoll), std::move(wake_up)));
  loop->thread_ = std::thread(&EventLoop::Run, loop.get());
  pthread_setname_np(loop->thread_.native_handle(), thread_name.c_str());
  return loop;
}

EventLoop::EventLoop(base::UniqueFd epoll, base::UniqueFd wake_up)
    : epoll_(std::move(epoll)), wake_up_(std::move(wake_up)) {}

EventLoop::~EventLoop() {
  Stop();
  while (RunPosted()) {
  }
}

void EventLoop::Stop() {
  if (!thread_.joinable()) return;
  Post([this] { stopping_ = true; });
  thread_.join();
}

void EventLoop::Post(Callback callback) {
  if (this_threads_loop == this) {
    posted_.push_back(std::move(callback));
    return;
  }
  {
    const base::Lock lock(mutex_);
    from_other_threads_.push_back(std::move(callback));
    has_posts_ = true;
  }
  if (asleep_.exchange(false)) eventfd_write(wake_up_.get(), 1);
}

bool EventLoop::RunPosted() {
  for (int round = 0; round < kPostRoundsPerTurn; ++round) {
    if (has_posts_) {
      const base::Lock lock(mutex_);
      std::ranges::move(from_other_threads_, std::back_inserter(posted_));
      from_other_threads_.clear();
      has_posts_ = false;
    }
    if (posted_.empty()) return round > 0;
    running_.swap(posted_);
    // What a callback holds is released before the next one runs.
    for (Callback& callback : running_) std::exchange(callback, nullptr)();
    running_.clear();
  }
  return true;
}

absl::StatusOr<EventLoop::Watch> EventLoop::WatchFd(int fd, uint32_t events, Handler handler) {
  const uint64_t id = ++last_id_;
  epoll_event event{.events = events, .data = {.u64 = id}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return absl::ErrnoToStatus(errno, "cannot watch a descriptor");
  }
  handlers_.emplace(id, std::make_shared<Handler>(std::move(handler)));
  return Watch(this, Unwatch{fd, id});
}

void EventLoop::Unwatch::operator()(EventLoop* loop) const {
  epoll_ctl(loop->epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  // Taken out first, since destroying a handler may remove others.
  const auto handler = loop->handlers_.extract(id);
}

void EventLoop::Activate(Poller* poller) {
  if (!std::exchange(poller->active_, true)) pollers_.push_back(poller);
}

void EventLoop::Deactivate(Poller* poller) {
  if (std::exchange(poller->active_, false)) std::ranges::replace(pollers_, poller, nullptr);
}

void EventLoop::StayAwake() { awake_until_ = Now() + base::kSpinTime; }

Executor::TimerKey EventLoop::AddTimer(Clock::time_point due, Callback callback) {
  return timers_.emplace(TimerKey(due, ++last_id_), std::move(callback)).first->first;
}

void EventLoop::RemoveTimer(TimerKey key) { const auto timer = timers_.extract(key); }

void EventLoop::Run() {
  this_threads_loop = this;
  // splice has no MSG_NOSIGNAL.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);

  base::Yielder yielder;
  Clock::time_point busy_since = Now();
  while (!stopping_) {
    RunTimers();
    bool busy = RunPosted();
    busy |= RunPollers();
    busy |= RunPosted();
    const bool long_busy = busy && Now() - busy_since > kLongestTurn;
    if (long_busy) yielder.Yield();
    RunHandlers(busy || yielder.SpinUntil(awake_until_) ? 0 : PrepareToSleep());
    if (!busy || long_busy) busy_since = Now();
  }
}

void EventLoop::RunTimers() {
  if (timers_.empty()) return;
  const Clock::time_point now = Now();
  while (!timers_.empty() && timers_.begin()->first.first <= now) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

bool EventLoop::RunPollers() {
  bool busy = false;
  // NOLINTNEXTLINE(modernize-loop-convert): polling may activate more.
  for (size_t i = 0; i < pollers_.size(); ++i) {
    if (pollers_[i] != nullptr) busy |= pollers_[i]->Poll();
  }
  std::erase(pollers_, nullptr);
  return busy;
}

int EventLoop::PrepareToSleep() {
  std::erase_if(pollers_, [](Poller* poller) {
    if (poller != nullptr) poller->active_ = !poller->Rest();
    return poller == nullptr || !poller->active_;
  });
  if (!pollers_.empty() || !posted_.empty()) return 0;
  asleep_ = true;
  if (has_posts_) return 0;
  if (timers_.empty()) return -1;
  const auto wait =
      std::chrono::ceil<std::chrono::milliseconds>(timers_.begin()->first.first - Now());
  return static_cast<int>(std::clamp<int64_t>(wait.count(), 0, 60'000));
}

void EventLoop::RunHandlers(int timeout_ms) {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  asleep_.store(false, std::memory_order_relaxed);
  for (int i = 0; i < count; ++i) {
    const uint64_t id = events[i].data.u64;
    const auto found = handlers_.find(id);
    if (found == handlers_.end()) continue;
    const std::shared_ptr<Handler> handler = found->second;
    (*handler)(events[i].events);
  }
}

}  // namespace npulink::driver
