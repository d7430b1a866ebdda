#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include "tests/conformance/acl_fixture.h"

#include <cstdlib>
#include <optional>

#include "tests/support/daemon.h"

namespace npulink::test {
namespace {

std::optional<Daemon> run_daemon;

// Before main returns, so that a daemon which ends badly fails the test.
class DaemonStopper : public Catch::TestEventListenerBase {
 public:
  using TestEventListenerBase::TestEventListenerBase;
  void testRunEnded(const Catch::TestRunStats& /*stats*/) override { run_daemon.reset(); }
};

}  // namespace

CATCH_REGISTER_LISTENER(DaemonStopper)

void UseDaemon() {
  if (run_daemon) return;
  run_daemon.emplace(std::vector<std::string>{"--product", "a2-inference"});
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment yet.
  setenv("NPULINK_SOCKET", run_daemon->socket().c_str(), 1);
}

std::string RecentMessage() {
  const char* const text = aclGetRecentErrMsg();
  return text == nullptr ? "" : text;
}

Hold::Hold(aclrtStream stream) {
  const aclrtHostFunc wait = [](void* argument) {
    const std::unique_ptr<std::shared_ptr<State>> owner(
        static_cast<std::shared_ptr<State>*>(argument));
    State& state = **owner;
    state.begun = true;
    if (!Eventually([&] { return state.released.load(); })) MarkFailed();
  };
  REQUIRE(aclrtLaunchHostFunc(stream, wait, new std::shared_ptr<State>(state_)) == ACL_SUCCESS);
  REQUIRE(Eventually([&] { return state_->begun.load(); }));
}

AclFixture::AclFixture() {
  UseDaemon();
  REQUIRE(aclrtSetDevice(0) == ACL_SUCCESS);
  stream = Made(aclrtCreateStream);
  word = Malloc(8);
  REQUIRE(aclrtMemset(word, 8, 0, 8) == ACL_SUCCESS);
}

AclFixture::~AclFixture() {
  CHECK(aclrtDeviceTaskAbort(0, 0) == ACL_SUCCESS);
  CHECK(aclrtResetDeviceForce(0) == ACL_SUCCESS);
  CHECK(aclrtFree(word) == ACL_SUCCESS);
}

uint64_t AclFixture::ModeOf(aclrtStream target) {
  aclrtStreamAttrValue value{.failureMode = 99};
  REQUIRE(aclrtGetStreamAttribute(target, ACL_STREAM_ATTR_FAILURE_MODE, &value) == ACL_SUCCESS);
  return value.failureMode;
}

aclError AclFixture::Increment(aclrtStream target) const {
  const aclrtHostFunc increment = [](void* address) { ++*static_cast<uint64_t*>(address); };
  return aclrtLaunchHostFunc(target, increment, word);
}

uint64_t AclFixture::Word() const {
  uint64_t value = 0;
  REQUIRE(aclrtMemcpy(&value, 8, word, 8, ACL_MEMCPY_DEVICE_TO_HOST) == ACL_SUCCESS);
  return value;
}

void AclFixture::QueueBadTask(aclrtStream target) const {
  void* const doomed = Malloc(8);
  REQUIRE(aclrtMemset(doomed, 8, 0x55, 8) == ACL_SUCCESS);
  const Hold hold(target);
  REQUIRE(Increment(target) == ACL_SUCCESS);
  REQUIRE(aclrtMemcpyAsync(word, 8, doomed, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, target) == ACL_SUCCESS);
  REQUIRE(Increment(target) == ACL_SUCCESS);
  REQUIRE(aclrtFree(doomed) == ACL_SUCCESS);
}

void AclFixture::Stop() const {
  REQUIRE(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE) == ACL_SUCCESS);
  QueueBadTask(stream);
  REQUIRE(aclrtSynchronizeStream(stream) == kBadTask);
}

}  // namespace npulink::test
