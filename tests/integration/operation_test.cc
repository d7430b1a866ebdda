// What an Operation promises, whatever its work is.

#include <atomic>
#include <future>

#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

constexpr size_t kPulledBytes = 1 << 20;

struct Pulling : Pair {
  explicit Pulling(Lane lane, Memory memory = Memory::kShared)
      : Pair(lane), source(far, memory, kPulledBytes), destination(near, memory, kPulledBytes) {
    source.Scramble(1);
  }

  Operation Start(milliseconds timeout = kLong) const {
    return Unwrap(
        near.endpoint->StartPull(kFar, Only(source.All()), Only(destination.All()), {timeout}));
  }

  Buffer source;
  Buffer destination;
};

TEST_CASE("An operation has one result, however it is asked for") {
  std::promise<absl::Status> handled;
  Pulling pulling(Lane::kTcp);
  pulling.cluster[1].Freeze();
  const Operation pull = pulling.Start();
  pull.OnEnd([&](const absl::Status& result) { handled.set_value(result); });
  CHECK_FALSE(pull.Await({}));
  CHECK_FALSE(pull.Await(milliseconds(-1)));
  CHECK_FALSE(pull.Await(kWhile));
  auto waiter = std::async(std::launch::async, [pull] { return pull.Await(milliseconds::max()); });

  const bool cancels = GENERATE(false, true);
  if (cancels) CHECK(pull.Cancel().code() == Code::kCancelled);
  pulling.cluster[1].Thaw();
  const absl::Status result = pull.Wait();
  CHECK(result.code() == (cancels ? Code::kCancelled : Code::kOk));
  CHECK(pulling.destination.Holds(pulling.source.Contents()) == !cancels);
  CHECK(waiter.get() == result);
  CHECK(handled.get_future().get() == result);
  CHECK(pull.Cancel() == result);
  CHECK(pull.Await({}) == result);
  std::optional<absl::Status> at_once;
  pull.OnEnd([&](const absl::Status& late) { at_once = late; });
  CHECK(at_once == result);
}

TEST_CASE("An operation goes on without its handles, and its handler may start another") {
  std::promise<absl::StatusOr<Operation>> second;
  Pulling pulling(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  const Buffer echo(pulling.far, Memory::kShared, kPulledBytes);
  pulling.Start().OnEnd([&](const absl::Status& /*result*/) {
    second.set_value(pulling.near.endpoint->StartPush(kFar, Only(pulling.destination.All()),
                                                      Only(echo.All()), {kLong}));
  });
  CHECK_OK(ResultOf(Unwrap(second.get_future().get())));
  CHECK(echo.Holds(pulling.source.Contents()));
}

TEST_CASE("A cancel that races with the end gives the whole or a fence, and the link works") {
  Pulling pulling(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  const Buffer later(pulling.near, Memory::kShared, kPulledBytes);
  for (int round = 0; round < (OverRoce() ? 8 : 40); ++round) {
    CAPTURE(round);
    const Operation pull = pulling.Start();
    std::this_thread::sleep_for(std::chrono::microseconds(25 * round));
    const absl::Status result = pull.Cancel();
    CHECK((result.ok() ? pulling.destination.Holds(pulling.source.Contents())
                       : absl::IsCancelled(result)));
    pulling.destination.Fill(kCanary);
    REQUIRE_OK(pulling.Pull(pulling.source, later));
    CHECK(pulling.destination.IsAll(kCanary));
  }
  CHECK(later.Holds(pulling.source.Contents()));
}

TEST_CASE("Checksums pass intact bytes between all kinds of memory") {
  Pair pair(GENERATE(from_range(kLanes)));
  constexpr size_t kOddBytes = kPulledBytes + 13;
  const StartOptions checked{.timeout = kLong, .checksum = true};
  for (int round = 0; round < 4; ++round) {
    CAPTURE(round);
    const Buffer far(pair.far, static_cast<Memory>(round % 2), kOddBytes);
    const Buffer near(pair.near, static_cast<Memory>(round / 2), kOddBytes);
    Endpoint& endpoint = *pair.near.endpoint;
    far.Scramble(round);
    CHECK_OK(
        ResultOf(Unwrap(endpoint.StartPull(kFar, Only(far.All()), Only(near.All()), checked))));
    CHECK(near.Holds(far.Contents()));
    far.Fill(kCanary);
    CHECK_OK(
        ResultOf(Unwrap(endpoint.StartPush(kFar, Only(near.All()), Only(far.All()), checked))));
    CHECK(far.Holds(near.Contents()));
  }
}

TEST_CASE("A wrong selection or a missing link is an operation's result") {
  Pulling pulling(Lane::kShm);
  Endpoint& endpoint = *pulling.near.endpoint;
  const Range to = pulling.destination.All();
  const Range outside = pulling.source.At(1, kPulledBytes);
  CHECK(CodeOf(Unwrap(endpoint.StartPull(kFar, Only(outside), Only(to), {kLong}))) ==
        Code::kOutOfRange);
  CHECK(CodeOf(Unwrap(endpoint.StartPull(uint64_t{77}, Only(to), Only(to), {kLong}))) ==
        Code::kFailedPrecondition);
  CHECK(endpoint.StartPull(kFar, Only(to), Only(to), {milliseconds(-1)}).status().code() ==
        Code::kInvalidArgument);
  CHECK(pulling.destination.IsAll(kCanary));
}

TEST_CASE("Closing an endpoint ends its operations, whose handles outlive the session") {
  const Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  const Party far(cluster[1], {.cluster_id = kFar, .name = name});
  std::optional<Offer> offer;
  std::optional<Operation> claim;
  {
    Party near(cluster[0], {.cluster_id = kNear});
    const Pool pool(near, SmallModel());
    REQUIRE_OK(near.endpoint->LinkTo(name, kPatience).status());
    offer = Unwrap(near.endpoint->StartOffer(pool.Offering("offered")));
    claim = Unwrap(near.endpoint->StartClaim(pool.Claiming("claimed")));
    REQUIRE(ComesToKeep(cluster[1], {.claims = 1}));
  }
  CHECK(CodeOf(*offer) == Code::kCancelled);
  CHECK(CodeOf(*claim) == Code::kCancelled);
  CHECK_OK(offer->SetReady(1));
  CHECK(claim->Cancel().code() == Code::kCancelled);
  CHECK(ComesToKeep(cluster[0], {}));
  CHECK(ComesToKeep(cluster[1], {}));
}

TEST_CASE("With its own daemon frozen, every operation ends by its deadline") {
  constexpr milliseconds kTimeout{1000};
  Pulling pulling(Lane::kTcp);
  Endpoint& endpoint = *pulling.near.endpoint;
  const Pool pool(pulling.near, SmallModel());
  const auto start_each = [&](const std::string& key) {
    return std::vector<Operation>{pulling.Start(kTimeout),
                                  Unwrap(endpoint.StartClaim(pool.Claiming(key, kTimeout))),
                                  Unwrap(endpoint.StartOffer(pool.Offering(key, kTimeout)))};
  };
  pulling.cluster[1].Freeze();
  const std::vector<Operation> begun = start_each("begun");
  // Tasks are taken in order, so the daemon has those when it has done this.
  const Buffer probe(pulling.near, Memory::kShared, 2);
  REQUIRE_OK(endpoint.Copy(Only(probe.At(0, 1)), Only(probe.At(1, 1)), kPatience));
  pulling.cluster[0].Freeze();
  const std::vector<Operation> unseen = start_each("unseen");

  for (const Operation& operation : begun) {
    const Code code = CodeOf(operation);
    CHECK((code == Code::kDataLoss || code == Code::kDeadlineExceeded));
  }
  for (const Operation& operation : unseen) CHECK(CodeOf(operation) == Code::kDeadlineExceeded);

  pulling.cluster[0].Thaw();
  pulling.cluster[1].Thaw();
  CheckHandOverWorks(pulling.far, pulling.near);
  CHECK(ComesToKeep(pulling.cluster[0], {}));
  CHECK(ComesToKeep(pulling.cluster[1], {}));
}

}  // namespace
}  // namespace npulink::test
