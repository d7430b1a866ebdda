// Applications outlive their daemon.

#include <future>
#include <thread>

#include "client/core/api/private.h"
#include "npulink/stream.h"
#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

TEST_CASE("After a restart of either daemon or both, memory, caches, names and links are back") {
  const Lane lane = GENERATE(from_range(kLanes));
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  Pair pair(lane);
  const Pool source(pair.far, SmallModel(), memory, 7);
  const Pool destination(pair.near, SmallModel(), memory, 7);
  source.Write(kOffered);
  REQUIRE_OK(extension::Mailbox(*pair.far.endpoint).Publish("model", "7"));

  for (const int restarted : {1, 2, 3, 3}) {
    CAPTURE(restarted);
    // A stop, as for an upgrade, must keep as much as a crash.
    if (restarted == 2) REQUIRE(pair.cluster[pair.far_node].Stop() == 0);
    if (restarted == 3) pair.cluster[0].Kill();
    if ((restarted & 2) != 0) pair.cluster[pair.far_node].Restart();
    if ((restarted & 1) != 0) pair.cluster[0].Restart();

    destination.Fill(kCanary);
    const Blocks from = source.Select(kOffered);
    const Blocks to = destination.Select(kClaimed);
    REQUIRE(Eventually([&] {
      return pair.near.endpoint
          ->Pull(kFar, absl::MakeConstSpan(&from, 1), absl::MakeConstSpan(&to, 1), kPatience)
          .ok();
    }));
    CHECK(destination.Holds(kClaimed));
    CHECK(Unwrap(extension::Mailbox(*pair.near.endpoint).LookUp(kFar, "model", kPatience)) == "7");
  }
  const Party newcomer(pair.cluster[0], {.cluster_id = 9});
  CHECK(Unwrap(newcomer.endpoint->LinkTo(pair.far_name, kPatience)) == kFar);
}

TEST_CASE("Work in flight fails once with the restart, and later work runs") {
  Pair pair(Lane::kShm);
  const Pool source(pair.far, SmallModel());
  const Pool destination(pair.near, SmallModel());
  const Offer offer = Unwrap(pair.far.endpoint->StartOffer(source.Offering("unclaimed")));
  const Operation claim = Unwrap(pair.near.endpoint->StartClaim(destination.Claiming("unoffered")));
  pair.cluster[0].Restart();
  for (const absl::Status& result : {offer.Wait(), claim.Wait()}) {
    CHECK(result.code() == Code::kUnavailable);
    CHECK_THAT(result.ToString(), Contains("has ended or restarted"));
  }

  REQUIRE(Eventually([&] { return LinksIn(pair.cluster[0], v1::READY) == 2; }));
  source.Write(kOffered);
  const Offer again = Unwrap(pair.far.endpoint->StartOffer(source.Offering("next")));
  CHECK_OK(Unwrap(pair.near.endpoint->StartClaim(destination.Claiming("next"))).Wait());
  CHECK_OK(again.Wait());
  CHECK(destination.Holds(kClaimed));
}

TEST_CASE("Streams come back with their modes, and their queued tasks fail once") {
  const FailureMode mode = GENERATE(FailureMode::kContinue, FailureMode::kStop);
  Daemon daemon;
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  auto* const words = static_cast<uint64_t*>(Unwrap(session.Allocate(0, 64)));
  words[0] = words[1] = 0;
  words[2] = 42;
  const Context context = Unwrap(Context::Create(session, 0));
  const Stream stream = Unwrap(context.CreateStream(3));
  REQUIRE_OK(stream.SetFailureMode(mode));
  REQUIRE_OK(stream.WaitValue(words, Comparison::kEqual, 1));
  REQUIRE_OK(stream.WriteValue(words + 1, 5));

  daemon.Restart();
  const absl::Status failure = stream.Synchronize(kPatience);
  CHECK_THAT(failure.ToString(), Contains("task 1 of") && Contains("has ended or restarted"));
  CHECK(Unwrap(stream.failure_mode()) == mode);
  if (mode == FailureMode::kStop) {
    CHECK(stream.AddValue(words + 2, 1) == failure);
    REQUIRE_OK(context.Recover());
  }
  REQUIRE_OK(stream.AddValue(words + 2, 1));
  REQUIRE_OK(stream.Call([] { return absl::OkStatus(); }));
  CHECK_OK(stream.Synchronize(kPatience));
  CHECK(words[1] == 0);
  CHECK(words[2] == 43);
}

TEST_CASE("Keyed channels fail with a restart, and new ones open") {
  Daemon daemon;
  const Party party(daemon, {});
  const std::vector<ChannelOptions> ends = {{.key = "k", .dials = true}, {.key = "k"}};
  const std::vector<ChannelId> old = Unwrap(party.endpoint->OpenChannels(ends, kPatience));
  REQUIRE(Unwrap(party.session.AwaitChannels(old, kPatience))[0] == ChannelStatus::kReady);
  daemon.Restart();
  const std::vector<ChannelStatus> failed(2, ChannelStatus::kFailed);
  REQUIRE(Eventually([&] {
    return party.session.AwaitChannels(old, 0ms).value_or(std::vector<ChannelStatus>()) == failed;
  }));
  CHECK_OK(party.session.CloseChannels(old));
  const std::vector<ChannelId> fresh = Unwrap(party.endpoint->OpenChannels(ends, kPatience));
  CHECK(Unwrap(party.session.AwaitChannels(fresh, kPatience))[0] == ChannelStatus::kReady);
}

TEST_CASE("What is released while the daemon is away stays released") {
  Daemon daemon;
  Party party(daemon, {.name = "127.0.0.1:26000"});
  std::vector<void*> allocations(300);
  for (void*& allocation : allocations) allocation = Unwrap(party.session.Allocate(0, 2 << 20));
  daemon.Kill();
  for (size_t i = 200; i < allocations.size(); ++i) CHECK_OK(party.session.Free(allocations[i]));
  party.endpoint.reset();
  daemon.Restart();
  REQUIRE(Eventually([&] { return party.session.FreeBytes(0).ok(); }));
  const v1::SessionInfo session = daemon.Status().sessions(0);
  CHECK(session.shared_bytes() == 200 * (2 << 20));
  CHECK(session.endpoints().empty());
}

TEST_CASE("A client waits for its daemon, but not for ever") {
  Daemon daemon;
  daemon.Kill();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment then.
  const auto set_wait = [](const char* text) { setenv("NPULINK_WAIT_MS", text, 1); };
  SECTION("which starts") {
    set_wait("60000");
    auto attached =
        std::async(std::launch::async, [&] { return Session::Attach(daemon.socket()); });
    REQUIRE(attached.wait_for(kWhile) == std::future_status::timeout);
    daemon.Restart();
    const Session session = Unwrap(attached.get());
    daemon.Kill();
    // A call that races with the death counts as in flight.
    auto allocated = std::async(std::launch::async, [&] {
      return Eventually([&] { return session.Allocate(0, 64).ok(); });
    });
    daemon.Restart();
    CHECK(allocated.get());
  }
  SECTION("which does not") {
    set_wait("200");
    CHECK_THAT(Session::Attach(daemon.socket()).status().ToString(),
               Contains("cannot reach npulinkd"));
    set_wait("soon");
    CHECK_THAT(Session::Attach(daemon.socket()).status().ToString(), Contains("NPULINK_WAIT_MS"));
  }
}

TEST_CASE("Threads that keep working through many restarts get right bytes or errors") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Buffer from(pair.far, Memory::kPrivate, 1 << 20);
  from.Scramble(1);
  const std::vector<uint8_t> expected = from.Contents();
  std::atomic<bool> done = false;
  std::atomic<int> moved = 0;
  std::atomic<int> wrong = 0;
  const auto work = [&] {
    for (; !done; std::this_thread::sleep_for(1ms)) {
      const absl::StatusOr<void*> memory = pair.near.session.Allocate(0, expected.size());
      if (!memory.ok()) continue;
      const Range to{reinterpret_cast<uintptr_t>(*memory), expected.size()};
      if (pair.near.endpoint->RegisterRegion(*memory, to.length).ok() &&
          pair.near.endpoint->Pull(kFar, Only(from.All()), Only(to), kPatience).ok()) {
        ++(std::memcmp(*memory, expected.data(), to.length) == 0 ? moved : wrong);
      }
      if (!pair.near.session.Free(*memory).ok()) ++wrong;
    }
  };
  {
    const std::array<std::jthread, 2> workers = {std::jthread(work), std::jthread(work)};
    const std::shared_ptr<void> stop(nullptr, [&done](void*) { done = true; });
    for (int round = 0; round < 10; ++round) {
      pair.cluster[round % 2 == 0 ? 0 : pair.far_node].Restart();
      REQUIRE(Eventually([&, before = moved.load()] { return moved > before + 3; }));
    }
  }
  CHECK(wrong == 0);
  const v1::GetStatusResponse status = pair.cluster[0].Status();
  for (const v1::SessionInfo& session : status.sessions()) CHECK(session.shared_bytes() == 0);
}

}  // namespace
}  // namespace npulink::test
