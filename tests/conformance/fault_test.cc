// Killed applications, frozen and missing daemons, exhausted devices, and fork.

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "tests/conformance/party.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;

// 64 GiB: no machine is done with it before the test has struck.
constexpr int kEndlessRounds = 8192;

// Gives the party the caches that App::StartLongPull uses at either end.
void AddBigCaches(Party& party) {
  REQUIRE(IN(party, app.Register(App::BigCache())) == LLM_SUCCESS);
  REQUIRE(IN(party, app.Register(App::BigCache())) == LLM_SUCCESS);
}

// What the daemon holds, once it has stopped changing.
Resources Settled(const Daemon& daemon) {
  Resources last;
  REQUIRE(Eventually([&] {
    last = daemon.resources();
    std::this_thread::sleep_for(50ms);
    return last.memfd_mappings == 0 && last == daemon.resources();
  }));
  return last;
}

bool ReturnsTo(const Daemon& daemon, const Resources& idle) {
  return Eventually([&] {
    const Resources now = daemon.resources();
    return now.descriptors <= idle.descriptors && now.memfd_mappings == idle.memfd_mappings;
  });
}

TEST_CASE("An application killed in mid-pull leaves nothing behind and can come back") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  const bool kill_server = GENERATE(true, false);
  CAPTURE(setting, kill_server);
  Pair pair(setting, Pair::kLinked);
  Party& victim = kill_server ? pair.p : pair.d;
  Party& survivor = kill_server ? pair.d : pair.p;

  // Lanes stay open once they are used, and so does the pipe that a large pull opens on tcp.
  REQUIRE(pair.DPulls());
  REQUIRE(pair.PPulls());
  if (!OverRoce()) {
    AddBigCaches(pair.p);
    AddBigCaches(pair.d);
    for (Party* party : {&pair.p, &pair.d}) {
      REQUIRE(IN(*party, app.StartLongPull(1), app.FinishLongPull()) == LLM_SUCCESS);
    }
  }
  pair.p.Restart();
  pair.d.Restart();
  const Resources p_idle = Settled(pair.p_daemon());
  const Resources d_idle = Settled(pair.d_daemon());

  pair.SetUpP();
  pair.SetUpD();
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  AddBigCaches(victim);
  AddBigCaches(survivor);
  REQUIRE(IN(victim, app.StartLongPull(kEndlessRounds)) == LLM_SUCCESS);
  REQUIRE(IN(survivor, app.StartLongPull(kEndlessRounds)) == LLM_SUCCESS);

  victim.Kill();
  const Outcome pull = IN(survivor, app.FinishLongPull());
  CHECK(pull == LLM_FAILED);
  CHECK(pull.took < Stretched(1s));

  victim.Restart();
  kill_server ? pair.SetUpP() : pair.SetUpD();
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
  CHECK(pair.PPulls());

  pair.p.Kill();
  pair.d.Kill();
  CHECK(ReturnsTo(pair.p_daemon(), p_idle));
  CHECK(ReturnsTo(pair.d_daemon(), d_idle));
}

TEST_CASE("With the peer's daemon frozen a normal unlink fails in time and a forced one is quick") {
  Pair pair({Topology::kTwoDaemons}, Pair::kLinked);
  REQUIRE(pair.DPulls());
  pair.p_daemon().Freeze();

  const Outcome normal = IN(pair.d, app.Unlink(300));
  CHECK(normal == LLM_UNLINK_FAILED);
  CHECK(normal.rets == Rets{LLM_UNLINK_FAILED});
  CHECK(normal.took >= 250ms);
  CHECK(normal.took < Stretched(3s));
  CHECK(IN(pair.d, app.dist->SetRole(LlmRole::kMix)) == LLM_EXIST_LINK);

  const Outcome forced = IN(pair.d, app.ForceUnlink());
  CHECK(forced == LLM_SUCCESS);
  CHECK(forced.took < Stretched(1s));
  CHECK(IN(pair.d, app.dist->SetRole(LlmRole::kMix)) == LLM_SUCCESS);

  const Outcome link = IN(pair.d, app.Link(300));
  CHECK(link == LLM_TIMEOUT);
  CHECK(link.took < Stretched(3s));

  pair.p_daemon().Thaw();
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

TEST_CASE("A forced unlink cancels a pull that a frozen daemon has stalled") {
  const Memory memory = GENERATE(Memory::kAclrtMalloc, Memory::kMalloc);
  const Setting setting{Topology::kTwoDaemons, memory};
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  AddBigCaches(pair.p);
  AddBigCaches(pair.d);
  REQUIRE(IN(pair.d, app.StartLongPull(kEndlessRounds)) == LLM_SUCCESS);
  pair.p_daemon().Freeze();

  const Outcome forced = IN(pair.d, app.ForceUnlink());
  CHECK(forced == LLM_SUCCESS);
  CHECK(forced.took < Stretched(1s));
  CHECK(IN(pair.d, app.FinishLongPull()) == LLM_FAILED);

  // What was on its way must not land when the daemon runs again.
  REQUIRE(IN(pair.d, app.Fill(3)) == LLM_SUCCESS);
  const Image canary = pair.d.Read(3);
  pair.p_daemon().Thaw();
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
  CHECK(pair.d.Read(3) == canary);
}

TEST_CASE("A pull that times out writes nothing afterwards") {
  Pair pair({Topology::kTwoDaemons}, Pair::kFresh);
  pair.SetUpP();
  REQUIRE(IN(pair.d, app.InitializeWith(app.ClientOptions(), OPTION_SYNC_CACHE_WAIT_TIME, "300")) ==
          LLM_SUCCESS);
  REQUIRE(IN(pair.d, app.Register()) == LLM_SUCCESS);
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  const Image source = pair.p.Read();
  Image expected = pair.d.Read();

  pair.p_daemon().Freeze();
  const Outcome pull = IN(pair.d, app.dist->PullKvCache({kP, 1, 0}, app.caches[1]));
  CHECK(pull == LLM_TIMEOUT);
  CHECK(pull.took >= 250ms);
  CHECK(pull.took < Stretched(3s));
  pair.p_daemon().Thaw();

  // The time-out is short, and the machine may be busy.
  CHECK(Eventually([&] {
    return IN(pair.d, app.dist->PullKvCache({kP, 1, 5}, app.caches[1], 5)) == LLM_SUCCESS;
  }));
  CHECK(pair.d.Read() == expected.PutBlocks(source, {5}, {5}));
}

TEST_CASE("Without a daemon every call names the socket") {
  const TempDir folder;
  const std::string socket = folder.Path("absent.sock");
  Party party({{"NPULINK_SOCKET", socket}, {"NPULINK_WAIT_MS", "100"}}, kP);

  const Outcome initialized = IN(party, app.dist->Initialize(app.ServerOptions()));
  CHECK(initialized == Error{LLM_FAILED, socket});
  CHECK(initialized.took < 3s);
  CHECK(IN(party, aclrtSetDevice(0)) == Error{ACL_ERROR_RT_DRV_INTERNAL_ERROR, socket});
  CHECK(IN(party, app.Register()) == Error{ACL_ERROR_RT_DRV_INTERNAL_ERROR, socket});
}

TEST_CASE("An exhausted device refuses memory and goes on working") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  constexpr int64_t kColumns = int64_t{1} << 37;

  CHECK(IN(pair.d, app.Register(Int32Cache(4, 8, kColumns))) ==
        Error{ACL_ERROR_RT_MEMORY_ALLOCATION, "device 1"});
  CHECK(IN(pair.d, app.Allocate(Int32Cache(4, 8, kColumns))) ==
        Error{LLM_OUT_OF_MEMORY, "device 1"});
  CHECK(IN(pair.d, app.Allocate(Int32Cache(4096, 8, int64_t{1} << 50))) == LLM_OUT_OF_MEMORY);
  CHECK(IN(pair.d, app.Allocate()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

// Returns how many calls did not fail as they should.
int CallFromForkedChild(App& app) {
  int wrong = 0;
  const auto expect = [&wrong](auto code, auto expected) {
    wrong += code != expected || TakeMessage().find("spawn") == std::string::npos;
  };
  void* memory = nullptr;
  auto* const tensor = reinterpret_cast<void*>(app.caches[1].tensor_addrs[0]);
  expect(app.dist->PullKvCache({kP, 1, 0}, app.caches[1]), LLM_FAILED);
  expect(app.Unlink(), LLM_FAILED);
  expect(app.ForceUnlink(), LLM_FAILED);
  expect(app.dist->UnregisterKvCache(1), LLM_FAILED);
  expect(app.dist->Initialize(app.ClientOptions()), LLM_FAILED);
  expect(LlmDataDist(5, LlmRole::kMix).Initialize(app.ClientOptions()), LLM_FAILED);
  expect(aclrtSetDevice(0), ACL_ERROR_RT_NO_PERMISSION);
  expect(aclrtMalloc(&memory, 64, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_NO_PERMISSION);
  expect(aclrtMemcpy(tensor, 4, "oops", 4, ACL_MEMCPY_DEFAULT), ACL_ERROR_RT_NO_PERMISSION);
  expect(aclrtFree(tensor), ACL_ERROR_RT_NO_PERMISSION);
  app.dist->Finalize();
  app.dist.reset();
  return wrong;
}

TEST_CASE("A forked child is told to spawn and its parent is unharmed") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  AddBigCaches(pair.p);
  AddBigCaches(pair.d);
  const Image before = pair.d.Read();

  const Outcome child = pair.d.Run([](App& app) {
    const Status started = app.StartLongPull(32);
    if (started != LLM_SUCCESS) return -1;
    const pid_t pid = fork();
    // An ordinary exit, so that the libraries' destructors run in the child too.
    if (pid == 0) {
      // LeakSanitizer would miss the threads that the fork has left behind.
      if (kSanitized) _exit(CallFromForkedChild(app));
      std::exit(CallFromForkedChild(app));  // NOLINT(concurrency-mt-unsafe)
    }
    int status = -1;
    waitpid(pid, &status, 0);
    return status;
  });
  CHECK(child == LLM_SUCCESS);
  CHECK(IN(pair.d, app.FinishLongPull()) == LLM_SUCCESS);
  CHECK(pair.d.Read(3) == pair.p.Read(2));
  CHECK(pair.d.Read() == before);
  CHECK(pair.DPulls());
  CHECK(IN(pair.d, app.Unlink()) == LLM_SUCCESS);
}

}  // namespace
}  // namespace npulink::test
