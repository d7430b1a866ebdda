// Work reaches the process that it was meant for, whoever else has or takes its cluster id.

#include "tests/integration/recovery_rig.h"
#include "tests/integration/stream_rig.h"

namespace npulink::test {
namespace {

constexpr size_t kIdentityBytes = 4096;

// A pair, and another live endpoint with the far one's cluster id.
struct Twins : Pair {
  Twins(Lane lane, int twin_node)
      : Pair(lane),
        twin_name(Cluster::Ip(twin_node) + ":26001"),
        twin(cluster[twin_node], {.cluster_id = kFar, .name = twin_name}) {
    original.Scramble(1);
    other.Scramble(2);
  }

  std::string twin_name;
  Party twin;
  const Buffer original{far, Memory::kShared, kIdentityBytes};
  const Buffer other{twin, Memory::kShared, kIdentityBytes};
  const Buffer landing{near, Memory::kShared, kIdentityBytes};
};

TEST_CASE("A ready link is not displaced by a live endpoint with the same id, from either end") {
  const auto [lane, twin_node] =
      GENERATE(std::pair(Lane::kShm, 0), std::pair(Lane::kTcp, 0), std::pair(Lane::kTcp, 1));
  Twins twins(lane, twin_node);
  const auto check_refusal = [&](const absl::Status& refusal) {
    CHECK(refusal.code() == Code::kFailedPrecondition);
    CHECK_THAT(refusal.ToString(), Contains(twins.far_name) && Contains(twins.twin_name));
    CHECK(Pulls(twins.near, kFar, twins.original, twins.landing));
  };
  check_refusal(twins.near.endpoint->LinkTo(twins.twin_name, kPatience).status());

  const std::string near_name = Cluster::Ip(0) + ":26002";
  REQUIRE_OK(twins.near.endpoint->Unlink({{kFar}}, UnlinkMode::kForce, kPatience).at(0));
  REQUIRE_OK(twins.near.endpoint->Rename(near_name));
  REQUIRE_OK(twins.near.endpoint->LinkTo(twins.far_name, kPatience).status());
  check_refusal(twins.twin.endpoint->LinkTo(near_name, kPatience).status());

  // The twin has no say over the link, and has kept no half of one.
  CHECK_OK(
      twins.twin.endpoint->Unlink({{kNear, near_name}}, UnlinkMode::kBothEnds, kPatience).at(0));
  CHECK(Pulls(twins.near, kFar, twins.original, twins.landing));
  CHECK_FALSE(Pulls(twins.twin, kNear, twins.landing, twins.other));
}

TEST_CASE("An id is free as soon as its holder has ended or unlinked") {
  Twins twins(Lane::kTcp, GENERATE(0, 1));
  if (GENERATE(true, false)) {
    REQUIRE_OK(twins.far.endpoint->Close());
  } else {
    REQUIRE_OK(twins.far.endpoint->Unlink({{kNear}}, UnlinkMode::kForce, kPatience).at(0));
  }
  CHECK(Unwrap(twins.near.endpoint->LinkTo(twins.twin_name, kPatience)) == kFar);
  CHECK(Pulls(twins.near, kFar, twins.other, twins.landing));
}

TEST_CASE("A suspended link is replaced, and does not come back beside its successor") {
  Twins twins(Lane::kTcp, 0);
  const ChannelId first = Unwrap(twins.near.endpoint->Resolve(kFar, kPatience));
  twins.cluster[1].Kill();
  REQUIRE(Eventually([&] { return LinksIn(twins.cluster[0], v1::SUSPENDED) == 1; }));
  REQUIRE_OK(twins.near.endpoint->LinkTo(twins.twin_name, kPatience).status());
  twins.cluster[1].Restart();
  REQUIRE(Eventually([&] { return LinksIn(twins.cluster[1], v1::FAULTED) == 1; }));
  CHECK(Pulls(twins.near, kFar, twins.other, twins.landing));
  CHECK(twins.near.endpoint->Resolve(first, kPatience).status().code() ==
        Code::kFailedPrecondition);
}

TEST_CASE("Handles, claims and queued tasks belong to the link that they began on") {
  const Lane lane = GENERATE(from_range(kLanes));
  Twins twins(lane, lane == Lane::kTcp ? 1 : 0);
  Endpoint& near = *twins.near.endpoint;
  const Pool first(twins.far, SmallModel());
  const Pool second(twins.twin, SmallModel());
  const Pool destination(twins.near, SmallModel());
  second.Write(kOffered);
  const Blocks from = first.Select(kOffered);
  const Blocks to = destination.Select(kClaimed);

  const ChannelId link = Unwrap(near.Resolve(kFar, kPatience));
  const Context context = Unwrap(Context::Create(twins.near.session, 0));
  const Stream stream = Unwrap(context.CreateStream());
  const Gate gate(twins.near.session);
  gate.Hold(stream);
  REQUIRE_OK(stream.Pull({near, kFar}, Only(from), Only(to), {.timeout = kPatience}));
  // The daemon has taken the queued pull once it has answered a later task.
  REQUIRE_OK(near.Resolve(kFar, kPatience).status());

  REQUIRE_OK(twins.far.endpoint->Close());
  REQUIRE_OK(near.LinkTo(twins.twin_name, kPatience).status());
  gate.Open();
  CHECK(stream.Synchronize(kPatience).code() == Code::kFailedPrecondition);
  CHECK(near.Pull(link, Only(from), Only(to), kPatience).code() == Code::kFailedPrecondition);
  CHECK(near.Push(link, Only(to), Only(from), kPatience).code() == Code::kFailedPrecondition);
  const Offer offer = Unwrap(twins.twin.endpoint->StartOffer(second.Offering("key")));
  ClaimOptions claim = destination.Claiming("key");
  claim.links = {link};
  CHECK(CodeOf(Unwrap(near.StartClaim(claim))) != Code::kOk);
  CHECK(destination.IsAll(kCanary));
  CHECK(second.Holds(kOffered));

  CHECK_OK(near.Unlink({{kFar, "", link}}, UnlinkMode::kForce, kPatience).at(0));
  CHECK_OK(near.Pull(kFar, Only(from), Only(to), kPatience));
  CHECK(destination.Holds(kClaimed));
}

TEST_CASE("A link's handle outlasts a restart of either daemon") {
  Twins twins(Lane::kTcp, 1);
  const ChannelId link = Unwrap(twins.near.endpoint->Resolve(kFar, kPatience));
  twins.cluster[GENERATE(0, 1)].Restart();
  CHECK(Eventually([&] {
    return twins.near.endpoint
        ->Pull(link, Only(twins.original.All()), Only(twins.landing.All()), kPatience)
        .ok();
  }));
  CHECK(twins.landing.Holds(twins.original.Contents()));
}

}  // namespace
}  // namespace npulink::test
