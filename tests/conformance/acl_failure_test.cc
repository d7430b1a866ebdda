// What follows a failed task, in each failure mode.

#include <unistd.h>

#include <array>
#include <vector>

#include "tests/conformance/acl_fixture.h"

namespace npulink::test {
namespace {

TEST_CASE_METHOD(AclFixture, "The failure mode is set once for each stream") {
  const uint64_t first = GENERATE(ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE);
  CHECK(ModeOf(stream) == ACL_CONTINUE_ON_FAILURE);
  for (const uint64_t wrong : {uint64_t{2}, uint64_t{3}, uint64_t{1} << 32}) {
    CHECK(aclrtSetStreamFailureMode(stream, wrong) == 107000);
  }
  CHECK(aclrtSetStreamFailureMode(stream, first) == 0);
  for (const uint64_t second : {0, 1}) {
    CHECK(aclrtSetStreamFailureMode(stream, second) == 207000);
    aclrtStreamAttrValue value{.failureMode = second};
    CHECK(aclrtSetStreamAttribute(stream, ACL_STREAM_ATTR_FAILURE_MODE, &value) == 207000);
    CHECK(ModeOf(stream) == first);
  }
  aclrtStream sibling = Made(aclrtCreateStream);
  CHECK(ModeOf(sibling) == ACL_CONTINUE_ON_FAILURE);
  CHECK(aclrtSetStreamFailureMode(sibling, ACL_STOP_ON_FAILURE) == 0);
}

TEST_CASE_METHOD(AclFixture, "The failure mode of a foreign or device-only stream is refused") {
  CHECK(aclrtSetStreamFailureMode(Made(aclrtCreateStreamWithConfig, 0, ACL_STREAM_DEVICE_USE_ONLY),
                                  ACL_STOP_ON_FAILURE) == 207000);
  aclrtContext other = Made(aclrtCreateContext, 0);
  CHECK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE) == 107003);
  CHECK(ModeOf(stream) == ACL_CONTINUE_ON_FAILURE);
  CHECK(aclrtSetStreamFailureMode(stream, ACL_CONTINUE_ON_FAILURE) == 0);
  CHECK(aclrtDestroyContext(other) == 0);
}

TEST_CASE_METHOD(AclFixture, "In continue mode later tasks run and a failure is reported once") {
  QueueBadTask(stream);
  CHECK(aclrtSynchronizeStream(nullptr) == 0);
  CHECK(Eventually([&] { return Read(aclrtStreamQuery, stream) == ACL_STREAM_STATUS_COMPLETE; }));
  // A copy to ordinary memory waits for the stream, but must not swallow its failure.
  uint64_t copy = 0;
  CHECK(aclrtMemcpyAsync(&copy, 8, word, 8, ACL_MEMCPY_DEVICE_TO_HOST, stream) == 0);
  CHECK(copy == 2);
  CHECK(aclrtSynchronizeStream(stream) == kBadTask);
  CHECK(aclrtSynchronizeStream(stream) == 0);

  QueueBadTask(stream);
  CHECK(aclrtSynchronizeDevice() == kBadTask);
  CHECK(Word() == 4);
  CHECK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE) == 0);
  CHECK(aclrtSynchronizeStream(stream) == 0);
}

TEST_CASE_METHOD(AclFixture, "A fill does not touch the memory that took its own memory's place") {
  void* const doomed = Malloc(8);
  const Hold hold(stream);
  REQUIRE(aclrtMemsetAsync(doomed, 8, 'x', 8, stream) == 0);
  REQUIRE(aclrtFree(doomed) == 0);
  auto* const successor = static_cast<char*>(Malloc(8));
  REQUIRE(aclrtMemset(successor, 8, 's', 8) == 0);
  hold.Release();
  CHECK(aclrtSynchronizeStream(stream) == kBadTask);
  CHECK(std::string(successor, 8) == "ssssssss");
  CHECK(aclrtFree(successor) == 0);
}

TEST_CASE_METHOD(AclFixture, "A stopped context gives its failure to all that queues or waits") {
  aclrtEvent earlier = Made(aclrtCreateEvent);
  REQUIRE(aclrtRecordEvent(earlier, stream) == 0);
  REQUIRE(aclrtSynchronizeEvent(earlier) == 0);
  Stop();
  CHECK(aclrtSynchronizeStream(stream) == kBadTask);
  CHECK(aclrtSynchronizeDevice() == kBadTask);

  uint64_t ordinary = 7;
  void* const spare = Malloc(8);
  for (aclrtStream target : {stream, Made(aclrtCreateStream), aclrtStream{}}) {
    CHECK(aclrtSynchronizeStream(target) == kBadTask);
    CHECK(aclrtMemcpyAsync(word, 8, spare, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, target) == kBadTask);
    CHECK(aclrtMemcpyAsync(word, 8, &ordinary, 8, ACL_MEMCPY_HOST_TO_DEVICE, target) == kBadTask);
    CHECK(aclrtMemsetAsync(word, 8, 0, 8, target) == kBadTask);
    CHECK(aclrtRecordEvent(earlier, target) == kBadTask);
    CHECK(aclrtStreamWaitEvent(target, earlier) == kBadTask);
    CHECK(Increment(target) == kBadTask);
    aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
    CHECK(aclrtStreamQuery(target, &status) == kBadTask);
    CHECK(status == ACL_STREAM_STATUS_RESERVED);
  }
  for (aclrtEvent event : {earlier, Made(aclrtCreateEvent)}) {
    aclrtEventRecordedStatus status{};
    CHECK(aclrtQueryEventStatus(event, &status) == kBadTask);
    CHECK(aclrtSynchronizeEvent(event) == kBadTask);
  }
  CHECK(aclrtMemset(spare, 8, 0, 8) == 0);
  CHECK(aclrtFree(spare) == 0);

  CHECK(aclrtStreamAbort(stream) == 0);
  CHECK(aclrtGetLastError(ACL_RT_THREAD_LEVEL) == kBadTask);
  CHECK(aclrtSynchronizeStream(stream) == kBadTask);
  CHECK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE) == 207000);
  CHECK(aclrtDestroyStream(stream) == 0);
  CHECK(Word() == 1);
}

TEST_CASE_METHOD(AclFixture, "Stop mode covers later streams and outlives its own") {
  REQUIRE(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE) == 0);
  const bool destroy = GENERATE(false, true);
  if (destroy) REQUIRE(aclrtDestroyStream(stream) == 0);
  aclrtStream later = Made(aclrtCreateStream);
  CHECK(aclrtSetStreamFailureMode(later, ACL_CONTINUE_ON_FAILURE) == 0);
  QueueBadTask(later);
  CHECK(aclrtSynchronizeStream(later) == kBadTask);
  CHECK(aclrtSynchronizeStream(destroy ? nullptr : stream) == kBadTask);
  CHECK(Word() == 1);
}

TEST_CASE_METHOD(AclFixture, "A stopped context is recovered from") {
  Stop();
  aclrtContext other = nullptr;
  SECTION("by working in another") { other = Made(aclrtCreateContext, 0); }
  SECTION("by resetting the device") {
    CHECK(aclrtDestroyStreamForce(stream) == 0);
    CHECK(aclrtResetDeviceForce(0) == 0);
    CHECK(aclrtSetDevice(0) == 0);
  }
  SECTION("in place") { CHECK(aclrtDeviceTaskAbort(0, 0) == 0); }
  aclrtStream fresh = Made(aclrtCreateStream);
  CHECK(Increment(fresh) == 0);
  CHECK(aclrtSynchronizeStream(fresh) == 0);
  CHECK(Word() == 2);
  if (other != nullptr) CHECK(aclrtDestroyContext(other) == 0);
}

TEST_CASE_METHOD(AclFixture, "Exception callbacks hear of each failed task") {
  using Heard = std::vector<std::array<uint32_t, 5>>;
  static Heard heard;
  static const aclrtExceptionInfo* kept;
  static int registered_calls;
  heard.clear();
  registered_calls = 0;
  const aclrtExceptionInfoCallback registered = [](aclrtExceptionInfo*) { ++registered_calls; };
  REQUIRE(aclrtExceptionInfoCallbackRegister(registered) == 0);
  REQUIRE(aclrtSetExceptionInfoCallback([](aclrtExceptionInfo* info) {
            heard.push_back(
                {aclrtGetStreamIdFromExceptionInfo(info), aclrtGetTaskIdFromExceptionInfo(info),
                 aclrtGetThreadIdFromExceptionInfo(info), aclrtGetDeviceIdFromExceptionInfo(info),
                 aclrtGetErrorCodeFromExceptionInfo(info)});
            kept = info;
          }) == 0);
  aclrtContext context = Made(aclrtCreateContext, 3);
  const uint64_t mode = GENERATE(ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE);
  REQUIRE(aclrtSetStreamFailureMode(nullptr, mode) == 0);
  QueueBadTask(nullptr);
  CHECK(aclrtSynchronizeStream(nullptr) == kBadTask);
  const auto id = static_cast<uint32_t>(Read(aclrtStreamGetId, nullptr));
  CHECK(heard == Heard{{id, 3, static_cast<uint32_t>(gettid()), 3, kBadTask}});
  CHECK(registered_calls == 1);
  CHECK(aclrtGetErrorCodeFromExceptionInfo(kept) == UINT32_MAX);
  CHECK(aclrtDestroyContext(context) == 0);

  REQUIRE(aclrtSetExceptionInfoCallback(nullptr) == 0);
  REQUIRE(aclrtExceptionInfoCallbackUnregister(registered) == 0);
  REQUIRE(aclrtSetDevice(0) == 0);
  QueueBadTask(stream);
  CHECK(aclrtSynchronizeStream(stream) == kBadTask);
  CHECK(heard.size() == 1);
  CHECK(registered_calls == 1);
}

}  // namespace
}  // namespace npulink::test
