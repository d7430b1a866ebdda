// Transfers and signals on streams.

#include <array>
#include <vector>

#include "tests/integration/stream_rig.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCacheBytes = 300 << 10;

// Opens a channel with two signals. The first end dials.
std::array<ChannelId, 2> Join(const Party& first, const Party& second, int second_node,
                              const std::optional<std::vector<RegionId>>& second_regions = {}) {
  const auto open = [](const Party& party, const ChannelOptions& options) {
    return Unwrap(party.endpoint->OpenChannels({options}, kPatience)).at(0);
  };
  const std::array ends = {
      open(first, {.key = "k", .remote_ip = Cluster::Ip(second_node), .dials = true, .signals = 2}),
      open(second,
           {.key = "k", .remote_ip = Cluster::Ip(0), .signals = 2, .regions = second_regions})};
  REQUIRE(Unwrap(first.session.AwaitChannels({ends[0]}, kPatience))[0] == ChannelStatus::kReady);
  REQUIRE(Unwrap(second.session.AwaitChannels({ends[1]}, kPatience))[0] == ChannelStatus::kReady);
  return ends;
}

Stream NewStream(const Party& party) {
  return Unwrap(Context::Create(party.session, 0)).default_stream();
}

TEST_CASE("Stop mode keeps a step from running on a cache that never arrived") {
  Pair pair(GENERATE(Lane::kShm, Lane::kTcp));
  const FailureMode mode = GENERATE(FailureMode::kContinue, FailureMode::kStop);
  const Buffer prefilled(pair.far, Memory::kShared, kCacheBytes);
  const Buffer cache(pair.near, GENERATE(Memory::kShared, Memory::kPrivate), kCacheBytes);
  prefilled.Scramble(1);
  const Stream transfers = NewStream(pair.near);
  const Stream steps = Unwrap(transfers.context().CreateStream());
  const Event arrived = transfers.context().CreateEvent();
  const Gate gate(pair.near.session);
  REQUIRE_OK(transfers.SetFailureMode(mode));
  std::vector<bool> steps_saw_cache;
  const auto pull_and_step = [&] {
    cache.Fill(kCanary);
    gate.Hold(transfers);
    REQUIRE_OK(
        transfers.Pull({*pair.near.endpoint, kFar}, Only(prefilled.All()), Only(cache.All())));
    REQUIRE_OK(transfers.Record(arrived));
    REQUIRE_OK(steps.Wait(arrived));
    REQUIRE_OK(steps.Call([&] {
      steps_saw_cache.push_back(cache.Holds(prefilled.Contents()));
      return absl::OkStatus();
    }));
    gate.Open();
    return transfers.context().Synchronize(kPatience);
  };
  REQUIRE_OK(pull_and_step());

  pair.far.endpoint.reset();
  REQUIRE(Eventually([&] { return absl::IsAborted(pair.Pull(prefilled, cache)); }));
  const absl::Status status = pull_and_step();
  CHECK(absl::IsAborted(status));
  CHECK(FailedKind(status) == TaskFailure::Kind::kChannel);
  CHECK(cache.IsAll(kCanary));
  CHECK(steps_saw_cache ==
        (mode == FailureMode::kStop ? std::vector{true} : std::vector{true, false}));
}

TEST_CASE("A stalled transfer ends by its time-out, an abort, a stop or its peer's death") {
  Pair pair(Lane::kTcp);
  const Buffer source(pair.far, Memory::kShared, kCacheBytes);
  const Buffer destination(pair.near, Memory::kShared, kCacheBytes);
  source.Fill(1);
  const Stream stream = NewStream(pair.near);
  const auto pull = [&](const TransferOptions& options) {
    REQUIRE_OK(stream.Pull({*pair.near.endpoint, kFar}, Only(source.All()), Only(destination.All()),
                           options));
  };
  pair.cluster[1].Freeze();
  pull({.timeout = 20ms});
  const absl::Status late = stream.Synchronize(kPatience);
  CHECK((absl::IsDeadlineExceeded(late) && FailedKind(late) == TaskFailure::Kind::kChannel));

  pull({});
  CHECK(absl::IsDeadlineExceeded(stream.Synchronize(20ms)));
  CHECK_OK(stream.Abort());

  // The second starts only because the two may overlap, and its failure ends the first.
  REQUIRE_OK(stream.SetFailureMode(FailureMode::kStop));
  pull({.overlap = true});
  pull({.timeout = 20ms, .overlap = true});
  CHECK(FailedTask(stream.Synchronize(kPatience)).value_or(TaskFailure{}).task == 4);
  REQUIRE_OK(stream.context().Recover());

  pull({});
  pair.cluster[1].Kill();
  CHECK(FailedKind(stream.Synchronize(kPatience)) == TaskFailure::Kind::kChannel);
  CHECK(destination.IsAll(kCanary));
}

TEST_CASE("A signal follows its bytes, and never a failure that nobody has seen") {
  Pair pair(GENERATE(Lane::kShm, Lane::kTcp));
  const Buffer source(pair.near, Memory::kShared, kCacheBytes);
  const Buffer destination(pair.far, Memory::kShared, kCacheBytes);
  const Buffer hidden(pair.far, Memory::kShared, kCacheBytes);
  source.Scramble(2);
  const auto [here, there] = Join(pair.near, pair.far, pair.far_node, {{destination.region()}});
  Endpoint& endpoint = *pair.near.endpoint;
  const Stream sender = NewStream(pair.near);
  const Stream receiver = NewStream(pair.far);
  CHECK_OK(endpoint.CheckRemote(here, destination.All(), kPatience));
  CHECK(absl::IsOutOfRange(endpoint.CheckRemote(here, hidden.All(), kPatience)));
  CHECK(absl::IsOutOfRange(endpoint.CheckRemote(here, destination.At(1, kCacheBytes), kPatience)));

  REQUIRE_OK(receiver.WaitSignal(*pair.far.endpoint, there, 0));
  REQUIRE_OK(sender.Push({endpoint, here}, Only(source.All()), Only(hidden.All())));
  REQUIRE_OK(sender.Signal(endpoint, here, 0));
  CHECK(absl::IsOutOfRange(sender.Synchronize(kPatience)));
  CHECK(absl::IsDeadlineExceeded(receiver.Synchronize(20ms)));
  CHECK(hidden.IsAll(kCanary));

  for (size_t at = 0; at < kCacheBytes; at += 1024) {
    REQUIRE_OK(sender.Push({endpoint, here}, Only(source.At(at, 1024)),
                           Only(destination.At(at, 1024)), {.overlap = true}));
  }
  REQUIRE_OK(sender.Signal(endpoint, here, 0));
  REQUIRE_OK(sender.Signal(endpoint, here, 1));
  REQUIRE_OK(receiver.Synchronize(kPatience));
  CHECK(destination.Holds(source.Contents()));

  // One that came early outlasts the channel, and is taken once.
  REQUIRE_OK(sender.Synchronize(kPatience));
  REQUIRE_OK(pair.near.session.CloseChannels({here}));
  REQUIRE(Eventually([&, id = there] {
    return Unwrap(pair.far.session.AwaitChannels({id}, {}))[0] == ChannelStatus::kFailed;
  }));
  for (const bool raised : {true, false}) {
    REQUIRE_OK(receiver.WaitSignal(*pair.far.endpoint, there, 1));
    const absl::Status status = receiver.Synchronize(kPatience);
    CHECK((raised ? status.ok() : FailedKind(status) == TaskFailure::Kind::kChannel));
  }
  REQUIRE_OK(sender.Signal(endpoint, here, 0));
  CHECK(FailedKind(sender.Synchronize(kPatience)) == TaskFailure::Kind::kChannel);
}

TEST_CASE("Copies, pushes and pulls on a stream can reduce") {
  Pair pair(GENERATE(Lane::kShm, Lane::kTcp));
  const Buffer mine(pair.near, Memory::kShared, 2 * kCacheBytes);
  const Buffer theirs(pair.far, Memory::kShared, kCacheBytes);
  mine.Fill(1);
  theirs.Fill(10);
  const Stream stream = NewStream(pair.near);
  const Remote remote{*pair.near.endpoint, kFar};
  const Reduction sum{Reduction::Operation::kSum, Reduction::Element::kInt8};
  const Range low = mine.At(0, kCacheBytes);
  REQUIRE_OK(stream.Push(remote, Only(low), Only(theirs.All()), {.reduction = sum}));
  REQUIRE_OK(stream.Pull(remote, Only(theirs.All()), Only(low), {.reduction = sum}));
  REQUIRE_OK(stream.Copy(mine.data() + kCacheBytes, mine.data(), kCacheBytes, sum));
  REQUIRE_OK(stream.Synchronize(kPatience));
  std::vector<uint8_t> expected(kCacheBytes, 12);
  expected.resize(2 * kCacheBytes, 13);
  CHECK(theirs.IsAll(11));
  CHECK(mine.Holds(expected));
}

TEST_CASE("One client's large copy does not hold up another's small ones") {
  // With one thread of each kind, the system's choice of what to run cannot favour the large copy.
  const Daemon daemon({"--io-threads", "1", "--copy-threads", "1"});
  constexpr size_t kLarge = 96 << 20;
  // Still too much for the loop to copy by itself.
  constexpr size_t kSmall = 128 << 10;
  const Party heavy(daemon, {});
  const Party light(daemon, {});
  const auto [heavy_end, light_end] = Join(heavy, light, 0);
  const Stream large = NewStream(heavy);
  const Stream small = NewStream(light);
  const Event large_done = large.context().CreateEvent();
  const Event small_done = small.context().CreateEvent();
  auto* const much = static_cast<uint8_t*>(Unwrap(heavy.session.Allocate(0, 2 * kLarge)));
  auto* const little = Zeros<uint8_t>(light.session, 2 * kSmall);
  const Gate gate(heavy.session);

  REQUIRE_OK(small.WaitSignal(*light.endpoint, light_end, 0));
  // The second cannot have started before the large one.
  for (int i = 0; i < 2; ++i) REQUIRE_OK(small.Copy(little, little + kSmall, kSmall));
  REQUIRE_OK(small.Record(small_done));
  gate.Hold(large);
  REQUIRE_OK(large.Signal(*heavy.endpoint, heavy_end, 0));
  REQUIRE_OK(large.Copy(much, much + kLarge, kLarge));
  REQUIRE_OK(large.Record(large_done));
  gate.Open();
  REQUIRE_OK(small.Synchronize(kPatience));
  REQUIRE_OK(large.Synchronize(3 * kPatience));
  CHECK(Unwrap(small_done.Query()) < Unwrap(large_done.Query()));
}

}  // namespace
}  // namespace npulink::test
