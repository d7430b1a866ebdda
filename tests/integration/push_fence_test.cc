// A push gives an ordinary failure only when its destination can write no more.

#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

constexpr size_t kPushBytes = 16 << 20;
constexpr milliseconds kShortPush{300};

// The far party pushes to the near one, and the relay holds the payload after its first megabyte.
struct HeldPush : RelayedPair {
  HeldPush(Memory memory, milliseconds timeout) : destination(near, memory, kPushBytes) {
    source.Fill(kScribble);
    cluster.data().Hold(0, 1 << 20);
    push = Unwrap(
        far.endpoint->StartPush(kNear, Only(source.All()), Only(destination.All()), {timeout}));
    REQUIRE(Eventually([&] { return cluster.data().IsHolding(0); }));
  }

  // All that was on its way has then arrived.
  void Flush() {
    cluster.data().Release();
    REQUIRE(Eventually([&] { return far.endpoint->Resolve(kNear, kPatience).ok(); }));
    CheckHandOverWorks(far, near);
  }

  const Buffer source{far, Memory::kShared, kPushBytes};
  const Buffer destination;
  std::optional<Operation> push;
};

TEST_CASE(
    "A push that expires at a stalled destination is unfenced, and that begins no more chunks") {
  HeldPush held(GENERATE(Memory::kShared, Memory::kPrivate), 3 * kShortPush);
  held.cluster[0].Freeze();
  held.cluster.data().Release();
  const absl::Status result = ResultOf(*held.push);
  CHECK(result.code() == Code::kDataLoss);
  CHECK_THAT(result.ToString(), Contains("unfenced"));

  held.destination.Fill(kCanary);
  held.cluster[0].Thaw();
  held.Flush();
  // Only the one copy that the freeze may have interrupted goes on.
  CHECK(std::ranges::count(held.destination.Contents(), kScribble) <= 1 << 20);
}

TEST_CASE("A push that expires gives an ordinary failure once its destination has stopped") {
  HeldPush held(GENERATE(Memory::kShared, Memory::kPrivate), kShortPush);
  CHECK(CodeOf(*held.push) == Code::kDeadlineExceeded);
  held.destination.Fill(kCanary);
  held.Flush();
  CHECK(held.destination.IsAll(kCanary));
}

TEST_CASE("A push that is cut off from its destination is unfenced, however it ends") {
  HeldPush held(Memory::kShared, kLong);
  held.cluster.control().Hold();
  SECTION("by a cancel") { held.push->Cancel().IgnoreError(); }
  SECTION("by a forced unlink") {
    held.far.endpoint->Unlink({{kNear}}, UnlinkMode::kForce, kPatience);
  }
  SECTION("by the loss of its own daemon") { held.cluster[1].Kill(); }
  CHECK(CodeOf(*held.push) == Code::kDataLoss);
}

TEST_CASE("A push of which no byte has left gives an ordinary failure") {
  RelayedPair pair;
  const Buffer source(pair.far, Memory::kShared, kPushBytes);
  const Buffer destination(pair.near, Memory::kShared, kPushBytes);
  source.Fill(kScribble);
  pair.cluster[0].Freeze();
  CHECK(pair.far.endpoint->Push(kNear, Only(source.All()), Only(destination.All()), kShortPush)
            .code() == Code::kDeadlineExceeded);
  pair.cluster[0].Thaw();
  CheckHandOverWorks(pair.far, pair.near);
  CHECK(destination.IsAll(kCanary));
}

}  // namespace
}  // namespace npulink::test
