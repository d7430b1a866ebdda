// The event loop, the fair queue and the worker pool.

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "driver/runtime/event_loop.h"
#include "driver/runtime/fair_queue.h"
#include "driver/runtime/worker_pool.h"
#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

using driver::EventLoop;
using std::chrono::milliseconds;

// Each item's owner is its letter in lower case.
driver::FairQueue<char> QueueOf(const std::string& items) {
  driver::FairQueue<char> queue;
  for (const char item : items) queue.Push(std::tolower(item), item);
  return queue;
}

std::string PopAll(driver::FairQueue<char>& queue) {
  std::string items;
  while (!queue.empty()) items += queue.Pop();
  return items;
}

TEST_CASE("In a fair queue the owners take turns, each in its own order") {
  auto queue = QueueOf("aAaAbBc");
  CHECK(queue.size() == 7);
  CHECK(PopAll(queue) == "abcABaA");
  queue.Push('a', 'a');
  CHECK(queue.size() == 1);
}

TEST_CASE("Erasing from a fair queue keeps the turns of the rest") {
  auto queue = QueueOf("AaaBBcc");
  queue.EraseIf([](char item) { return std::isupper(item) != 0; });
  CHECK(queue.size() == 4);
  queue.Push('b', 'b');
  CHECK(PopAll(queue) == "acbac");
}

TEST_CASE("A worker pool runs owners in turn, and loses no job when it stops") {
  driver::WorkerPool workers(1);
  std::string order;
  {
    const Stall stall([&](driver::Callback job) { workers.Submit(0, std::move(job)); });
    for (const char owner : std::string("aaabb")) {
      workers.Submit(owner, [&order, owner] { order += owner; });
    }
  }
  workers.Stop();
  workers.Submit(0, [&] { order += '!'; });
  CHECK(order == "ababa!");
}

TEST_CASE("A loop runs the posts of each thread in order") {
  constexpr int kPosts = 5000;
  std::array<int, 3> next{};
  const auto loop = Unwrap(EventLoop::Start("test"));
  {
    std::vector<std::jthread> threads;
    threads.reserve(next.size());
    for (int& expected : next) {
      threads.emplace_back([&] {
        for (int i = 0; i < kPosts; ++i) loop->Post([&expected, i] { expected += expected == i; });
      });
    }
  }
  CHECK(loop->Await([&] { return next; }) == std::array{kPosts, kPosts, kPosts});
}

TEST_CASE("A loop that is falling asleep misses no post") {
  const auto loop = Unwrap(EventLoop::Start("test"));
  for (int i = 0; i < 5000; ++i) {
    std::packaged_task<void()> task([] {});
    const std::future<void> done = task.get_future();
    loop->Post(std::move(task));
    REQUIRE(done.wait_for(kPatience) == std::future_status::ready);
  }
}

TEST_CASE("Timers fire in order and never early, unless they were dropped") {
  std::string order;
  std::array<driver::Timer, 4> timers;
  std::promise<driver::Clock::time_point> last;
  const auto loop = Unwrap(EventLoop::Start("test"));
  const auto start = driver::Clock::now();
  loop->Await([&] {
    timers[0] = loop->After(milliseconds(1), [&] {
      order += "first";
      timers[0] = {};
      timers[1] = {};
    });
    timers[1] = loop->After(milliseconds(1), [&] { order += " dropped"; });
    timers[2] = loop->After(milliseconds(5), [&] { order += " second"; });
    timers[3] = loop->After(milliseconds(20), [&] { last.set_value(driver::Clock::now()); });
  });
  CHECK(last.get_future().get() - start >= milliseconds(20));
  loop->Await([&] { timers = {}; });
  CHECK(order == "first second");
}

TEST_CASE("A dropped watch gets no event, even one that the loop has already fetched") {
  const std::array ready = {base::UniqueFd(eventfd(1, 0)), base::UniqueFd(eventfd(1, 0))};
  std::array<EventLoop::Watch, 2> watches;
  std::atomic<int> events = 0;
  const auto loop = Unwrap(EventLoop::Start("test"));
  loop->Await([&] {
    for (size_t i = 0; i < ready.size(); ++i) {
      watches[i] = loop->WatchFd(ready[i].get(), EPOLLIN,
                                 [&](uint32_t) {
                                   watches = {};
                                   ++events;
                                 })
                       .value();
    }
  });
  CHECK(Eventually([&] { return events > 0; }));
  loop->Stop();
  CHECK(events == 1);
}

TEST_CASE("An endless chain of posts starves no descriptor") {
  const base::UniqueFd ready(eventfd(1, 0));
  EventLoop::Watch watch;
  std::atomic<bool> served = false;
  std::atomic<bool> give_up = false;
  std::function<void()> chain;
  const auto loop = Unwrap(EventLoop::Start("test"));
  chain = [&] {
    if (!give_up) loop->Post(chain);
  };
  loop->Await([&] {
    chain();
    watch = loop->WatchFd(ready.get(), EPOLLIN, [&](uint32_t) { served = true; }).value();
  });
  CHECK(Eventually([&] { return served.load(); }));
  give_up = true;
  loop->Await([&] { watch.reset(); });
}

TEST_CASE("A poller is polled until it agrees to rest, and again when it is activated") {
  struct Reluctant : EventLoop::Poller {
    bool Poll() override { return ++polls < 3; }
    bool Rest() override { return ++rests >= 2; }
    std::atomic<int> polls = 0;
    std::atomic<int> rests = 0;
  } poller;
  const auto loop = Unwrap(EventLoop::Start("test"));
  loop->Post([&] { loop->Activate(&poller); });
  REQUIRE(Eventually([&] { return poller.rests == 2; }));
  const int polls = loop->Await([&] { return poller.polls.load(); });
  CHECK(polls >= 4);
  CHECK(loop->Await([&] { return poller.polls.load(); }) == polls);

  loop->Post([&] { loop->Activate(&poller); });
  CHECK(Eventually([&] { return poller.polls > polls; }));
}

}  // namespace
}  // namespace npulink::test
