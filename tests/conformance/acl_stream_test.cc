// ACL's streams, events and callbacks while no task fails.

#include <pthread.h>

#include <future>
#include <utility>
#include <vector>

#include "tests/conformance/acl_fixture.h"

namespace npulink::test {
namespace {

constexpr auto kNotReady = ACL_EVENT_RECORDED_STATUS_NOT_READY;
constexpr auto kComplete = ACL_EVENT_RECORDED_STATUS_COMPLETE;

TEST_CASE_METHOD(AclFixture, "A held stream is not ready, and its tasks outlast a time-out") {
  const Hold hold(stream);
  REQUIRE(Increment(stream) == 0);
  CHECK(Read(aclrtStreamQuery, stream) == ACL_STREAM_STATUS_NOT_READY);
  CHECK(aclrtSynchronizeStreamWithTimeout(stream, 50) == 507046);
  CHECK(aclrtSynchronizeDeviceWithTimeout(1) == 507046);
  CHECK(aclrtSynchronizeStreamWithTimeout(stream, -2) == 107000);
  CHECK(aclrtSynchronizeStreamWithTimeout(stream, 0) == 107000);
  CHECK(aclrtSynchronizeStream(nullptr) == 0);
  CHECK(Word() == 0);
  hold.Release();
  CHECK(aclrtDestroyStream(stream) == 0);
  CHECK(Word() == 1);
}

TEST_CASE_METHOD(AclFixture, "An abort drops the queue and wakes those who wait") {
  // The waiter may not have begun to wait when an abort comes, and then finds the stream idle.
  REQUIRE(Eventually([&] {
    REQUIRE(aclrtValueWait(word, 1, ACL_STREAM_WAIT_VALUE_EQ, stream) == 0);
    REQUIRE(Increment(stream) == 0);
    auto waiter = std::async(std::launch::async, aclrtSynchronizeStream, stream);
    CHECK(waiter.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
    CHECK(aclrtStreamAbort(stream) == 0);
    return waiter.get() == 107023;
  }));
  CHECK(Increment(stream) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(Word() == 1);

  const Hold hold(stream);
  CHECK(Increment(stream) == 0);
  CHECK(aclrtStreamStop(stream) == 107000);
  CHECK(aclrtDestroyStreamForce(stream) == 0);
  hold.Release();
  CHECK(aclrtSynchronizeDevice() == 0);
  CHECK(Word() == 1);
}

TEST_CASE_METHOD(AclFixture, "A wait for a record that was aborted fails") {
  aclrtEvent event = Made(aclrtCreateEvent);
  const Hold hold(stream);
  REQUIRE(aclrtRecordEvent(event, stream) == 0);
  REQUIRE(aclrtStreamWaitEvent(nullptr, event) == 0);
  REQUIRE(aclrtStreamAbort(stream) == 0);
  CHECK(aclrtSynchronizeStream(nullptr) == 107023);
}

TEST_CASE_METHOD(AclFixture, "A stream keeps its configuration and attributes") {
  aclrtStream configured = Made(aclrtCreateStreamWithConfig, 99, 0x8000 | ACL_STREAM_FAST_SYNC);
  CHECK(Read(aclrtStreamGetPriority, configured) == 7);
  CHECK(Read(aclrtStreamGetFlags, configured) == ACL_STREAM_FAST_SYNC);
  CHECK(Read(aclrtStreamGetId, configured) != Read(aclrtStreamGetId, stream));

  aclrtStreamAttrValue value{.userCustomTag = 42};
  CHECK(aclrtSetStreamAttribute(configured, ACL_STREAM_ATTR_USER_CUSTOM_TAG, &value) == 0);
  CHECK(aclrtSetStreamAttribute(stream, ACL_STREAM_ATTR_PRIORITY, &value) == 207000);
  CHECK(aclrtSetStreamAttribute(stream, static_cast<aclrtStreamAttr>(6), &value) == 107000);
  CHECK(aclrtGetStreamAttribute(stream, ACL_STREAM_ATTR_USER_CUSTOM_TAG, &value) == 0);
  CHECK(value.userCustomTag == 0);
  CHECK(aclrtGetStreamAttribute(configured, ACL_STREAM_ATTR_USER_CUSTOM_TAG, &value) == 0);
  CHECK(value.userCustomTag == 42);
}

TEST_CASE_METHOD(AclFixture, "A state callback hears of streams until it is removed") {
  using States = std::vector<std::pair<aclrtStream, aclrtStreamState>>;
  States states;
  const aclrtStreamStateCallback note = [](aclrtStream which, aclrtStreamState state, void* list) {
    static_cast<States*>(list)->emplace_back(which, state);
  };
  REQUIRE(aclrtRegStreamStateCallback("test", note, &states) == 0);
  aclrtStream created = Made(aclrtCreateStream);
  CHECK(aclrtDestroyStream(created) == 0);
  REQUIRE(aclrtRegStreamStateCallback("test", nullptr, nullptr) == 0);
  CHECK(aclrtDestroyStream(stream) == 0);
  CHECK(states == States{{created, ACL_RT_STREAM_STATE_CREATE_POST},
                         {created, ACL_RT_STREAM_STATE_DESTROY_PRE}});
}

TEST_CASE_METHOD(AclFixture, "An event that was never recorded") {
  aclrtEvent plain = Made(aclrtCreateEvent);
  aclrtEvent ex = Made(aclrtCreateEventExWithFlag, ACL_EVENT_SYNC);
  CHECK(Read(aclrtQueryEventStatus, plain) == kNotReady);
  CHECK(Read(aclrtQueryEventStatus, ex) == kComplete);
  CHECK(aclrtStreamWaitEvent(stream, plain) == 107000);
  CHECK(aclrtStreamWaitEvent(stream, ex) == 0);
  CHECK(aclrtSynchronizeEvent(plain) == 0);
  CHECK(aclrtSynchronizeEventWithTimeout(plain, 0) == 107000);
  float ms = 0;
  CHECK(aclrtEventElapsedTime(&ms, plain, plain) == 507000);
}

TEST_CASE_METHOD(AclFixture, "Events order streams and time them") {
  aclrtEvent start = Made(aclrtCreateEventWithFlag, ACL_EVENT_TIME_LINE);
  aclrtEvent end = Made(aclrtCreateEventWithFlag, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE);
  aclrtEvent destroyed = Made(aclrtCreateEvent);
  REQUIRE(aclrtRecordEvent(start, stream) == 0);
  const Hold hold(stream);
  REQUIRE(aclrtRecordEvent(end, stream) == 0);
  REQUIRE(aclrtRecordEvent(destroyed, stream) == 0);
  REQUIRE(aclrtStreamWaitEvent(nullptr, destroyed) == 0);
  REQUIRE(Increment(nullptr) == 0);
  CHECK(aclrtDestroyEvent(destroyed) == 0);

  float ms = 0;
  CHECK(Read(aclrtQueryEventStatus, end) == kNotReady);
  CHECK(aclrtEventElapsedTime(&ms, start, end) == 107006);
  CHECK(aclrtSynchronizeEventWithTimeout(end, 20) == 507047);
  CHECK(Word() == 0);
  hold.Release();
  CHECK(aclrtSynchronizeStream(nullptr) == 0);
  CHECK(Word() == 1);
  CHECK(Made(aclrtEventElapsedTime, start, end) >= 20);
  CHECK(Read(aclrtEventGetTimestamp, end) >= Read(aclrtEventGetTimestamp, start) + 20'000);

  const Hold again(stream);
  CHECK(aclrtResetEvent(end, stream) == 0);
  CHECK(Read(aclrtQueryEventStatus, end) == kComplete);
  again.Release();
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(Read(aclrtQueryEventStatus, end) == kNotReady);
  CHECK(aclrtRecordEvent(end, stream) == 0);
  CHECK(aclrtSynchronizeEvent(end) == 0);
  CHECK(Read(aclrtQueryEventStatus, end) == kComplete);
}

TEST_CASE_METHOD(AclFixture, "A stream waits for a value") {
  const auto [flag, operand, blocking, passing] =
      GENERATE(table<uint32_t, uint64_t, uint64_t, uint64_t>({
          {ACL_STREAM_WAIT_VALUE_GEQ, 5, UINT64_MAX, 6},
          {ACL_STREAM_WAIT_VALUE_EQ, 5, 6, 5},
          {ACL_STREAM_WAIT_VALUE_AND, 5, 10, 4},
          {ACL_STREAM_WAIT_VALUE_NOR, 5, ~uint64_t{5}, 0},
      }));
  REQUIRE(aclrtValueWrite(word, blocking, 0, stream) == 0);
  REQUIRE(aclrtSynchronizeStream(stream) == 0);
  REQUIRE(aclrtValueWait(word, operand, flag, stream) == 0);
  CHECK(aclrtSynchronizeStreamWithTimeout(stream, 20) == 507046);
  REQUIRE(aclrtValueWrite(word, passing, 0, nullptr) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(Word() == passing);
  CHECK(aclrtValueWait(word, 0, 4, stream) == 107000);
  CHECK(aclrtValueWrite(static_cast<char*>(word) + 1, 0, 0, stream) == 107000);
}

TEST_CASE_METHOD(AclFixture, "Callbacks run in the thread that subscribed") {
  const aclrtCallback count = [](void* counter) { ++*static_cast<int*>(counter); };
  int calls = 0;
  CHECK(aclrtLaunchCallback(count, &calls, ACL_CALLBACK_BLOCK, stream) == 107015);
  CHECK(aclrtProcessReport(1) == 107012);
  REQUIRE(aclrtSubscribeReport(pthread_self(), stream) == 0);
  CHECK(aclrtSubscribeReport(pthread_self(), stream) == 107011);
  CHECK(aclrtLaunchCallback(count, &calls, static_cast<aclrtCallbackBlockType>(2), stream) ==
        100000);
  CHECK(aclrtProcessReport(0) == 100000);
  CHECK(aclrtProcessReport(1) == 507012);

  CHECK(aclrtLaunchCallback(count, &calls, ACL_CALLBACK_NO_BLOCK, stream) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(aclrtLaunchCallback(count, &calls, ACL_CALLBACK_BLOCK, stream) == 0);
  CHECK(aclrtSynchronizeStreamWithTimeout(stream, 20) == 507046);
  CHECK(calls == 0);
  CHECK(aclrtProcessReport(-1) == 0);
  CHECK(aclrtProcessReport(-1) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);

  CHECK(aclrtLaunchCallback(count, &calls, ACL_CALLBACK_NO_BLOCK, stream) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(aclrtStreamAbort(stream) == 0);
  CHECK(aclrtProcessReport(20) == 507012);
  CHECK(aclrtUnSubscribeReport(pthread_self() + 1, stream) == 107011);
  CHECK(aclrtUnSubscribeReport(pthread_self(), stream) == 0);
  CHECK(aclrtProcessReport(-1) == 107012);
  CHECK(calls == 2);
}

}  // namespace
}  // namespace npulink::test
