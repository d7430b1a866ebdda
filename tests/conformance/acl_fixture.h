// For ACL tests that make their calls in the test's own process. A process stays with the daemon
// that it first used, so the cases of one run share a daemon.

#ifndef NPULINK_TESTS_CONFORMANCE_ACL_FIXTURE_H_
#define NPULINK_TESTS_CONFORMANCE_ACL_FIXTURE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "acl/acl.h"
#include "tests/support/testing.h"

namespace npulink::test {

// What a copy or fill gives whose memory was freed.
inline constexpr aclError kBadTask = ACL_ERROR_RT_SYS_DMA;

// Starts the run's daemon, an A2, unless it is running.
void UseDaemon();

// aclGetRecentErrMsg(), or an empty string.
std::string RecentMessage();

// The result of a call that must succeed, and whose first or last parameter takes it.
template <typename T, typename... Parameters, typename... Arguments>
T Made(aclError (*call)(T*, Parameters...), Arguments... arguments) {
  T result{};
  REQUIRE(call(&result, arguments...) == ACL_SUCCESS);
  return result;
}
template <typename T>
T Read(aclError (*call)(void*, T*), void* handle) {
  T result{};
  REQUIRE(call(handle, &result) == ACL_SUCCESS);
  return result;
}

// Holds a stream in a host function, from when that has begun until Release or destruction.
class Hold {
 public:
  explicit Hold(aclrtStream stream);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { Release(); }

  void Release() const { state_->released = true; }

 private:
  struct State {
    std::atomic<bool> begun = false;
    std::atomic<bool> released = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Device 0 is set, with one stream and a word of device memory that is 0.
class AclFixture {
 public:
  AclFixture();
  AclFixture(const AclFixture&) = delete;
  AclFixture& operator=(const AclFixture&) = delete;
  ~AclFixture();

 protected:
  static void* Malloc(size_t size) { return Made(aclrtMalloc, size, ACL_MEM_MALLOC_HUGE_FIRST); }
  static uint64_t ModeOf(aclrtStream target);

  aclError Increment(aclrtStream target) const;
  uint64_t Word() const;
  // Queues an increment, a copy onto the word from memory that is then freed, and an increment.
  void QueueBadTask(aclrtStream target) const;
  // Sets stop mode on `stream`, and fails it.
  void Stop() const;

  aclrtStream stream = nullptr;
  void* word = nullptr;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_CONFORMANCE_ACL_FIXTURE_H_
