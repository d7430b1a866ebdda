// HCOMM's data plane: transfers, notifies and fences, direct and on threads.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <iterator>
#include <string>
#include <utility>

#include "tests/conformance/hcomm_rank.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

// Pattern(base), with `length` bytes of Pattern(other) from `from` at `to`.
std::string Patched(uint32_t base, size_t to, uint32_t other, size_t from, size_t length) {
  return Pattern(base).replace(to, length, Pattern(other), from, length);
}

HcommResult Fenced(HcommResult submitted) {
  return submitted != 0 ? submitted : HcommChannelFence(me.channel);
}

void CheckBothWaysOfTransfer(Ranks& ranks) {
  Party& p = ranks.p;
  Party& d = ranks.d;
  constexpr size_t kLong = kBufferBytes - 10;
  CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote + 3, me.buffer + 7, kLong))) == 0);
  CHECK((BufferOf(p) == Patched(0, 3, 1, 7, kLong)));
  CHECK(IN(d, me.Fill(2)) == 0);
  CHECK(IN(p, Fenced(HcommReadNbiOnThread(0, me.channel, me.buffer, me.remote, kBufferBytes))) ==
        0);
  CHECK((BufferOf(p) == Pattern(2)));

  CHECK(IN(p, me.Fill(3)) == 0);
  CHECK(IN(p, HcommWriteOnThread(me.thread, me.channel, me.remote + 9, me.buffer, kLong)) == 0);
  CHECK(IN(p, HcommReadOnThread(me.thread, me.channel, me.buffer, me.remote, kBufferBytes)) == 0);
  CHECK(IN(p, HcommChannelDrainOnThread(me.thread, me.channel)) == 0);
  CHECK(IN(p, me.Synchronize()) == 0);
  CHECK((BufferOf(d) == Patched(2, 9, 3, 0, kLong)));
  CHECK((BufferOf(p) == Patched(2, 9, 3, 0, kLong)));
}

TEST_CASE("Writes and reads bring the right bytes, from any memory") {
  Ranks ranks(GENERATE(from_range(kAllSettings)), Ranks::kJoined);
  CheckBothWaysOfTransfer(ranks);

  CHECK(IN(ranks.d, me.Fill(4)) == 0);
  CHECK(ranks.d.Run([](App&) {
    for (size_t at = 0; at < kBufferBytes; at += 100) {
      OR_RETURN(HcommWriteNbiOnThread(0, me.channel, me.remote + at, me.buffer + at, 100));
    }
    return HcommChannelFenceOnThread(0, me.channel);
  }) == 0);
  CHECK((BufferOf(ranks.p) == Pattern(4)));
}

TEST_CASE("Device endpoints of each protocol work with the CPU engines too") {
  const auto [protocol, topology] = GENERATE(std::pair(COMM_PROTOCOL_HCCS, Topology::kOneDaemon),
                                             std::pair(COMM_PROTOCOL_PCIE, Topology::kOneDaemon),
                                             std::pair(COMM_PROTOCOL_PCIE, Topology::kTwoDaemons),
                                             std::pair(COMM_PROTOCOL_ROCE, Topology::kTwoDaemons));
  const CommEngine engine = GENERATE(COMM_ENGINE_CPU, COMM_ENGINE_CPU_TS, COMM_ENGINE_AICPU_TS);
  CAPTURE(protocol, topology, engine);
  Ranks ranks({topology}, Ranks::kJoined, {protocol, ENDPOINT_LOC_TYPE_DEVICE, engine});
  CheckBothWaysOfTransfer(ranks);
}

TEST_CASE("A transfer with a wrong argument is refused by the call, and moves nothing") {
  Ranks ranks(GENERATE(from_range(kAllSettings)), Ranks::kJoined);
  Party& d = ranks.d;
  const Error local = {6, "local address"};
  CHECK(IN(d, HcommWriteNbi(me.channel, me.remote + 1, me.buffer, kBufferBytes)) == 6);
  CHECK(IN(d, HcommWriteNbi(me.channel, me.remote - 1, me.buffer, 64)) == 6);
  CHECK(IN(d, HcommWriteNbi(me.channel, me.remote, me.buffer + 1, kBufferBytes)) == local);
  CHECK(IN(d, HcommReadNbi(me.channel, me.buffer, me.remote + 1, kBufferBytes)) == 6);
  CHECK(IN(d, HcommReadNbi(me.channel, me.buffer + 1, me.remote, UINT64_MAX)) == local);
  CHECK(IN(d, HcommWriteOnThread(me.thread, me.channel, me.remote + kBufferBytes, me.buffer, 1)) ==
        6);
  CHECK(IN(d, HcommWriteNbi(me.channel, nullptr, me.buffer, 64)) == Error{2, "dst is null"});
  CHECK(IN(d, HcommReadNbi(me.channel, me.buffer, nullptr, 64)) == Error{2, "src is null"});
  CHECK(IN(d, HcommWriteNbi(0, me.remote, me.buffer, 64)) == 2);
  CHECK(IN(d, HcommWriteOnThread(0, me.channel, me.remote, me.buffer, 64)) == 2);
  CHECK(IN(d, HcommWriteWithNotifyNbi(me.channel, me.remote, me.buffer, 64, 2)) == 1);
  CHECK(IN(d, HcommChannelNotifyRecord(me.channel, 2)) == 1);
  CHECK(IN(d, HcommChannelNotifyWait(me.channel, 2, 1)) == 1);
  CHECK(IN(d, HcommWriteWithNotifyNbi(me.channel, me.remote - 1, me.buffer, 64, 0)) == 6);
  CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote, me.buffer, 0))) == 0);
  CHECK(IN(d, me.Synchronize()) == 0);
  CHECK(IN(ranks.p, HcommChannelNotifyWait(me.channel, 0, 0)) == 9);
  CHECK((BufferOf(ranks.p) == Pattern(0)));
  CHECK((BufferOf(d) == Pattern(1)));
}

TEST_CASE("A channel reaches memory registered later, unless it lists its memory") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  Party& p = ranks.p;
  Party& d = ranks.d;
  // It lies outside the first registration, and is not imported.
  CHECK(IN(p, me.Register(me.buffer + kBufferBytes, 1)) == 0);
  CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote + kBufferBytes, me.buffer, 1))) == 0);
  CHECK(VALUE_IN(p, me.buffer[kBufferBytes] == Pattern(1)[0]) == 1);
  CHECK(IN(d, HcommWriteNbi(me.channel, me.remote + kBufferBytes - 1, me.buffer, 2)) == 6);

  CHECK(IN(p, me.Register(me.buffer + 64, 64)) == 0);
  CHECK(p.Run([](App&) {
    HcommChannelDesc wanted = me.Wanted();
    wanted.exchangeAllMems = false;
    wanted.memHandles = &me.registered;
    wanted.memHandleNum = 1;
    return me.Create(wanted);
  }) == 0);
  CHECK(IN(d, me.Create(me.Wanted())) == 0);
  REQUIRE(SettledStatusesOf(d) == "00");
  CHECK(IN(d, HcommWriteNbi(me.channel, me.remote + 64, me.buffer, 65)) == 6);
  CHECK(IN(p, HcommReadNbi(me.channel, me.buffer, me.remote, 64)) == Error{6, "memHandles"});
  CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote + 64, me.buffer, 64))) == 0);
  CHECK((BufferOf(p) == Patched(0, 64, 1, 0, 64)));
}

TEST_CASE("A flag that is written after the data is seen after all of it") {
  Ranks ranks(GENERATE(from_range(kAllSettings)), Ranks::kJoined);
  constexpr size_t kData = kBufferBytes - 1;
  for (uint32_t round = 2; round < 22; ++round) {
    REQUIRE(IN(ranks.d, me.Fill(round)) == 0);
    const char flag = Pattern(round).back();
    IN(ranks.p, me.buffer[kData] = static_cast<char>(~flag), 0);
    auto seen = std::async(std::launch::async, [&] {
      return ranks.p.Run([flag](App& app) {
        const auto deadline = std::chrono::steady_clock::now() + kPatience;
        while (std::atomic_ref(me.buffer[kData]).load() != flag) {
          if (std::chrono::steady_clock::now() > deadline) return 1;
        }
        // The end of the data would come last.
        app.output.assign(std::make_reverse_iterator(me.buffer + kData),
                          std::make_reverse_iterator(me.buffer));
        return 0;
      });
    });
    CHECK(ranks.d.Run([](App&) {
      OR_RETURN(HcommWriteNbi(me.channel, me.remote, me.buffer, kData));
      return Fenced(HcommWriteNbi(me.channel, me.remote + kData, me.buffer + kData, 1));
    }) == 0);
    const std::string data = Pattern(round).substr(0, kData);
    REQUIRE((seen.get().output == std::string(data.rbegin(), data.rend())));
  }
}

TEST_CASE("Of two writes to one place, the later stays") {
  Ranks ranks(GENERATE(from_range(kAllSettings)), Ranks::kJoined);
  CHECK(ranks.d.Run([](App&) {
    OR_RETURN(HcommWriteNbi(me.channel, me.remote, me.buffer, kBufferBytes));
    return Fenced(HcommWriteNbi(me.channel, me.remote + kBufferBytes - 8, me.buffer, 8));
  }) == 0);
  CHECK((BufferOf(ranks.p) == Patched(1, kBufferBytes - 8, 1, 0, 8)));
}

TEST_CASE("A notify comes after its data, is kept, and is taken once") {
  Ranks ranks(GENERATE(from_range(kAllSettings)), Ranks::kJoined);
  Party& p = ranks.p;
  Party& d = ranks.d;
  auto woken = std::async(std::launch::async, [&] {
    return p.Run([](App& app) {
      OR_RETURN(HcommChannelNotifyWaitOnThread(0, me.channel, 1, 15));
      app.output.assign(me.buffer, kBufferBytes);
      return 0;
    });
  });
  CHECK(IN(d, HcommChannelNotifyRecordOnThread(0, me.channel, 0)) == 0);
  CHECK(IN(d, HcommWriteWithNotifyNbi(me.channel, me.remote, me.buffer, kBufferBytes, 1)) == 0);
  CHECK((woken.get().output == Pattern(1)));
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 0, 0)) == 0);
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 0, 0)) == 9);

  // A notify needs no fence, and outlives its sender's end.
  CHECK(IN(d, HcommChannelNotifyRecord(me.channel, 0)) == 0);
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 0, 15)) == 0);
  CHECK(IN(d, Fenced(HcommChannelNotifyRecord(me.channel, 1))) == 0);
  CHECK(IN(d, HcommChannelDestroy(&me.channel, 1)) == 0);
  CHECK(Eventually([&] { return StatusesOf(p) == "2"; }));
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 1, 15)) == 0);
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 1, 15)) == 19);
}

TEST_CASE("A fence succeeds although the peer leaves as soon as it has the notify") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  // It goes on after a failure, so that the other rank does not wait in vain.
  const auto hand_over = [](App&) {
    HcommResult worst = 0;
    for (int round = 0; round < 200; ++round) {
      OR_RETURN(me.Create(me.Wanted(std::to_string(round).c_str())));
      for (me.statuses = "1"; me.statuses == "1";) OR_RETURN(me.Poll({me.channel}));
      const HcommResult result =
          me.rank == 0 ? HcommChannelNotifyWait(me.channel, 0, 15)
                       : Fenced(HcommWriteWithNotifyNbi(me.channel, me.remote, me.buffer, 64, 0));
      worst = std::max(worst, result);
      OR_RETURN(HcommChannelDestroy(&me.channel, 1));
    }
    return worst;
  };
  auto in_d = std::async(std::launch::async, [&] { return ranks.d.Run(hand_over); });
  CHECK(ranks.p.Run(hand_over) == 0);
  CHECK(in_d.get() == 0);
  CHECK((BufferOf(ranks.p) == Patched(0, 0, 1, 0, 64)));
}

TEST_CASE("A direct wait ends at its time-out, and holds up no write") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  const Outcome expired = IN(ranks.d, HcommChannelNotifyWait(me.channel, 0, 1));
  CHECK(expired == 9);
  CHECK(expired.took.count() >= 990);

  // P answers only once the write has come.
  auto answered = std::async(std::launch::async, [&] {
    return ranks.p.Run([](App&) {
      OR_RETURN(HcommChannelNotifyWait(me.channel, 0, 15));
      return HcommChannelNotifyRecord(me.channel, 0);
    });
  });
  CHECK(ranks.d.Run([](App&) {
    auto wait = std::async(std::launch::async, HcommChannelNotifyWait, me.channel, 0, 15);
    if (wait.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready) return -1;
    OR_RETURN(Fenced(HcommWriteWithNotifyNbiOnThread(0, me.channel, me.remote, me.buffer, 64, 0)));
    return wait.get();
  }) == 0);
  CHECK(answered.get() == 0);
  CHECK((BufferOf(ranks.p) == Patched(0, 0, 1, 0, 64)));
}

TEST_CASE("No notify follows a write that failed") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  Party& p = ranks.p;
  Party& d = ranks.d;
  CHECK(IN(d, Fenced(HcommReadNbi(me.channel, me.buffer, me.remote, 64))) == 0);
  // D still has it imported.
  CHECK(IN(p, HcommMemUnreg(me.endpoint, me.memory)) == 0);
  CHECK(IN(d, HcommWriteWithNotifyNbi(me.channel, me.remote + 64, me.buffer, 64, 0)) == 0);
  // The application's own synchronizing must not take the failure from the fence.
  CHECK(IN(d, aclrtSynchronizeDevice()) == 0);
  CHECK(IN(d, HcommChannelFence(me.channel)) == 19);
  CHECK(IN(d, HcommChannelFence(me.channel)) == 0);

  CHECK(IN(d, HcommWriteOnThread(me.thread, me.channel, me.remote + 64, me.buffer, 64)) == 0);
  CHECK(IN(d, HcommChannelNotifyRecordOnThread(me.thread, me.channel, 0)) == 0);
  CHECK(IN(d, me.Synchronize()).code != 0);

  CHECK(IN(d, Fenced(HcommChannelNotifyRecord(me.channel, 1))) == 0);
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 1, 15)) == 0);
  CHECK(IN(p, HcommChannelNotifyWait(me.channel, 0, 0)) == 9);
  CHECK((BufferOf(p) == Pattern(0)));
}

TEST_CASE("When the peer dies, its channel and all work on it fail") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined, kQueuedRoce);
  Party& d = ranks.d;
  if (GENERATE(false, true)) {
    CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote, me.buffer, 64))) == 0);
    CHECK(IN(d, HcommChannelNotifyWaitOnThread(me.thread, me.channel, 0, 0)) == 0);
    ranks.p.Kill();
    CHECK(IN(d, me.Synchronize()) == ACL_ERROR_RT_LINK_ERROR);
  } else {
    ranks.p.Kill();
  }
  CHECK(Eventually([&] { return StatusesOf(d) == "2"; }));
  CHECK(IN(d, Fenced(HcommWriteNbi(me.channel, me.remote, me.buffer, 64))) == 19);
  CHECK(IN(d, HcommChannelNotifyWait(me.channel, 0, 15)) == 19);
  CHECK(IN(d, HcommChannelDestroy(&me.channel, 1)) == 0);
}

TEST_CASE("A fence ends at HCCL_EXEC_TIMEOUT, and its read then changes no byte") {
  const Cluster cluster;
  Party p(cluster[0].ClientEnvironment(), kP);
  Party d({{"NPULINK_SOCKET", cluster[1].socket()}, {"HCCL_EXEC_TIMEOUT", "2"}}, kD);
  REQUIRE(IN(p, me.Start(0, {}, Memory::kAclrtMalloc)) == 0);
  REQUIRE(IN(p, me.Create(me.Wanted())) == 0);
  REQUIRE(IN(d, me.Start(1, {}, Memory::kAclrtMalloc)) == 0);
  REQUIRE(IN(d, me.Create(me.Wanted())) == 0);
  REQUIRE(SettledStatusesOf(d) == "0");
  const Exported theirs = ExportOf(p);
  REQUIRE(IN(d, HcommMemImport(me.endpoint, theirs.bytes.data(), theirs.length, &me.imported)) ==
          0);
  CHECK(IN(d, Fenced(HcommReadNbi(me.channel, me.buffer, me.imported.addr, 64))) == 0);

  cluster[0].Freeze();
  CHECK(IN(d, HcommReadNbi(me.channel, me.buffer + 64, me.imported.addr, 64)) == 0);
  CHECK(IN(d, HcommChannelFence(me.channel)) == 9);
  cluster[0].Thaw();
  CHECK(IN(d, Fenced(HcommReadNbi(me.channel, me.buffer, me.imported.addr, 64))) == 0);
  CHECK((BufferOf(d) == Patched(1, 0, 0, 0, 64)));
}

TEST_CASE("A channel's wait on a thread holds up the thread, and not the caller") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined, kQueuedRoce);
  Party& p = ranks.p;
  Party& d = ranks.d;
  CHECK(IN(p, HcommChannelNotifyWaitOnThread(0, me.channel, 1, 0)) == 2);
  CHECK(IN(p, HcommBatchModeStart("batch")) == 0);
  CHECK(IN(p, HcommChannelNotifyWaitOnThread(me.thread, me.channel, 1, 0)) == 0);
  CHECK(IN(p, HcommLocalCopyOnThread(me.thread, me.buffer + 64, me.buffer, 64)) == 0);
  CHECK(IN(p, HcommChannelNotifyRecordOnThread(me.thread, me.channel, 0)) == 0);
  CHECK(IN(p, HcommBatchModeEnd("batch")) == 0);
  CHECK((BufferOf(p) == Pattern(0)));

  CHECK(IN(d, HcommWriteWithNotifyOnThread(me.thread, me.channel, me.remote, me.buffer, 64, 1)) ==
        0);
  CHECK(IN(d, HcommChannelNotifyWaitOnThread(me.thread, me.channel, 0, 15)) == 0);
  CHECK(IN(d, me.Synchronize()) == 0);
  CHECK((BufferOf(p) == Patched(0, 0, 1, 0, 64).replace(64, 64, Pattern(1), 0, 64)));
}

TEST_CASE("Threads copy, and order each other with notifies") {
  const Daemon daemon;
  Party p(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(p, me.Start(0, {}, Memory::kAclrtMalloc)) == 0);
  REQUIRE(IN(p, me.AllocateThreads()) == 0);
  const auto record = [&](uint32_t notify) {
    return IN(p, HcommThreadNotifyRecordOnThread(me.threads[1], me.thread, notify));
  };
  CHECK(record(2) == 1);
  CHECK(IN(p, HcommThreadNotifyWaitOnThread(me.thread, 2, 0)) == 1);
  CHECK(IN(p, HcommLocalCopyOnThread(0, me.buffer, me.buffer + 64, 64)) == 2);
  CHECK(IN(p, HcommLocalCopyOnThread(me.thread, nullptr, me.buffer, 64)) == 2);

  CHECK(IN(p, HcommThreadNotifyWaitOnThread(me.thread, 1, 0)) == 0);
  CHECK(IN(p, HcommLocalCopyOnThread(me.thread, me.buffer + 128, me.buffer + 64, 64)) == 0);
  CHECK(record(0) == 0);
  CHECK(record(0) == 0);
  CHECK(IN(p, HcommLocalCopyOnThread(me.threads[1], me.buffer + 64, me.buffer, 64)) == 0);
  CHECK(IN(p, me.Synchronize(1)) == 0);
  CHECK((BufferOf(p) == Patched(0, 64, 0, 0, 64)));
  CHECK(record(1) == 0);
  CHECK(IN(p, me.Synchronize()) == 0);
  CHECK((BufferOf(p) == Patched(0, 64, 0, 0, 64).replace(128, 64, Pattern(0), 0, 64)));

  // Two records serve two waits. The third wait times out, and spoils no later one.
  CHECK(IN(p, HcommSetNotifyWaitTimeOut(NAN)) == 1);
  CHECK(IN(p, HcommSetNotifyWaitTimeOut(-1)) == 1);
  CHECK(IN(p, HcommSetNotifyWaitTimeOut(1.9F)) == 0);
  const auto wait = [&] {
    CHECK(IN(p, HcommThreadNotifyWaitOnThreadWithDefaultTimeout(me.thread, 0)) == 0);
    return IN(p, me.Synchronize());
  };
  CHECK(wait() == 0);
  CHECK(wait() == 0);
  CHECK(wait() == ACL_ERROR_RT_TASK_TIMEOUT);
  CHECK(IN(p, HcommSetNotifyWaitTimeOut(INFINITY)) == 0);
  CHECK(record(0) == 0);
  CHECK(wait() == 0);
}

}  // namespace
}  // namespace npulink::test
