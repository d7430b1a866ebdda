// Transfers and hand-overs over a network that holds, cuts and damages them.

#include <mutex>
#include <optional>

#include "absl/strings/match.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

enum class Work { kPull, kPush, kClaim };

// One request on its way from the far party to the near one.
struct Crossing {
  explicit Crossing(Memory memory)
      : source(pair.far, LargeModel(), memory), destination(pair.near, LargeModel(), memory) {
    source.Write(kOffered);
  }

  Operation Start(Work work, const StartOptions& options) {
    const Blocks from = source.Select(kOffered);
    const Blocks to = destination.Select(kClaimed);
    if (work == Work::kPull) {
      return Unwrap(pair.near.endpoint->StartPull(kFar, Only(from), Only(to), options));
    }
    if (work == Work::kPush) {
      return Unwrap(pair.far.endpoint->StartPush(kNear, Only(from), Only(to), options));
    }
    offer = Unwrap(pair.far.endpoint->StartOffer(source.Offering("request", lease)));
    ClaimOptions claim = destination.Claiming("request", options.timeout);
    claim.checksum = options.checksum;
    return Unwrap(pair.near.endpoint->StartClaim(claim));
  }

  // Returns when the relay has stopped the payload in the middle of its second frame.
  Operation StartAndStall(Work work, milliseconds timeout = kLong) {
    pair.cluster.data().Hold(0, 300'000);
    Operation operation = Start(work, {.timeout = timeout});
    // On a loaded machine, a short time-out or lease may come first.
    REQUIRE(Eventually([&] {
      return pair.cluster.data().IsHolding(0) || operation.Await({}) || (offer && offer->Await({}));
    }));
    return operation;
  }

  void Release() {
    pair.cluster.control().Release();
    pair.cluster.data().Release();
  }

  void Partition() {
    pair.cluster.control().Hold();
    pair.cluster.data().Hold();
  }

  RelayedPair pair;
  Pool source;
  Pool destination;
  milliseconds lease = kLong;
  std::optional<Offer> offer;
};

constexpr milliseconds kStalledTimeout{300};

TEST_CASE("Held traffic arrives whole when it is released, also over a lane that was cut") {
  const Work work = GENERATE(Work::kPull, Work::kPush, Work::kClaim);
  const bool cut = GENERATE(false, true);
  CAPTURE(work, cut);
  Crossing crossing(Memory::kShared);
  const Operation operation = crossing.StartAndStall(work);
  CHECK_FALSE(operation.Await(kWhile));
  CHECK_FALSE(crossing.destination.IsAll(kCanary));
  CHECK_FALSE(crossing.destination.Holds(kClaimed));
  if (cut) crossing.pair.cluster.data().Cut();
  crossing.Release();
  CHECK_OK(ResultOf(operation));
  CHECK(crossing.destination.Holds(kClaimed));
}

TEST_CASE("Claims on one link end in their order, after any with a higher priority") {
  Crossing crossing(Memory::kShared);
  RelayedPair& pair = crossing.pair;
  constexpr int kClaims = 6;
  std::vector<Offer> offers;
  const auto ended = std::make_shared<std::pair<std::mutex, std::vector<int>>>();
  for (int i = 0; i < kClaims; ++i) {
    OfferOptions offer = crossing.source.Offering(absl::StrCat(i));
    offer.ready_layers = 0;
    offers.push_back(Unwrap(pair.far.endpoint->StartOffer(offer)));
    ClaimOptions claim = crossing.destination.Claiming(absl::StrCat(i));
    claim.priority = i == kClaims - 1 ? 1 : 0;
    Unwrap(pair.near.endpoint->StartClaim(claim)).OnEnd([ended, i](const absl::Status& result) {
      const std::lock_guard lock(ended->first);
      ended->second.push_back(result.ok() ? i : -1);
    });
  }
  // The claims' calls go ahead of this. Their pulls then all begin before any is served.
  REQUIRE_OK(ResultOf(crossing.Start(Work::kPull, {.timeout = kLong})));
  pair.cluster.data().Hold(1);
  // These use up the link's credit, since a read that has been asked for is never overtaken.
  constexpr int kFillers = 3;
  for (int i = 0; i < kFillers; ++i) crossing.Start(Work::kPull, {.timeout = kLong});
  REQUIRE(Eventually([&] { return pair.cluster[0].Transfers().transfers_size() == kFillers; }));
  for (const Offer& offer : offers) REQUIRE_OK(offer.SetReady(LargeModel().layers));
  REQUIRE(Eventually(
      [&] { return pair.cluster[0].Transfers().transfers_size() == kFillers + kClaims; }));
  crossing.Release();
  std::vector<int> order;
  REQUIRE(Eventually([&] {
    const std::lock_guard lock(ended->first);
    return (order = ended->second).size() == kClaims;
  }));
  CHECK(order == std::vector{5, 0, 1, 2, 3, 4});
  CHECK(crossing.destination.Holds(kClaimed));
}

TEST_CASE("A canary stays intact once its owner has seen the cancel or the time-out") {
  const Work work = GENERATE(Work::kPull, Work::kClaim);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const bool cancels = GENERATE(true, false);
  CAPTURE(work, memory, cancels);
  Crossing crossing(memory);
  const Operation operation = crossing.StartAndStall(work, cancels ? kLong : kStalledTimeout);
  crossing.Partition();
  if (cancels) CHECK(operation.Cancel().code() == Code::kCancelled);
  CHECK(CodeOf(operation) == (cancels ? Code::kCancelled : Code::kDeadlineExceeded));

  crossing.destination.Fill(kCanary);
  crossing.Release();
  CheckHandOverWorks(crossing.pair.far, crossing.pair.near);
  CHECK(crossing.destination.IsAll(kCanary));
  if (crossing.offer && cancels) CHECK(CodeOf(*crossing.offer) == Code::kCancelled);
}

TEST_CASE("A canary stays intact once its owner has unregistered it") {
  const Work work = GENERATE(Work::kPull, Work::kPush, Work::kClaim);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  CAPTURE(work, memory);
  Crossing crossing(memory);
  const Operation operation = crossing.StartAndStall(work);
  crossing.Partition();
  REQUIRE_OK(crossing.pair.near.endpoint->UnregisterCache(crossing.destination.cache().id));

  crossing.destination.Fill(kCanary);
  crossing.Release();
  CHECK(CodeOf(operation) == Code::kCancelled);
  CheckHandOverWorks(crossing.pair.far, crossing.pair.near);
  CHECK(crossing.destination.IsAll(kCanary));
  if (crossing.offer) CHECK(CodeOf(*crossing.offer) == Code::kCancelled);
}

TEST_CASE("A canary stays intact once its owner has unlinked") {
  const Work work = GENERATE(Work::kPull, Work::kPush, Work::kClaim);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const UnlinkMode mode = GENERATE(UnlinkMode::kForce, UnlinkMode::kBothEnds);
  CAPTURE(work, memory, mode);
  Crossing crossing(memory);
  RelayedPair& pair = crossing.pair;
  const Operation operation = crossing.StartAndStall(work);
  if (mode == UnlinkMode::kForce) crossing.Partition();
  REQUIRE_OK(pair.near.endpoint->Unlink({{kFar, pair.far_name}}, mode, kPatience).at(0));

  crossing.destination.Fill(kCanary);
  crossing.Release();
  const Operation& other_end = crossing.offer ? *crossing.offer : operation;
  if (work != Work::kPush) CHECK(CodeOf(operation) == Code::kCancelled);
  if (work != Work::kPull) {
    const Code code = CodeOf(other_end);
    CHECK((code == Code::kAborted || code == Code::kCancelled));
  }
  pair.Link();
  CheckHandOverWorks(pair.far, pair.near);
  CHECK(crossing.destination.IsAll(kCanary));
}

TEST_CASE("A push that is cancelled or timed out lets go of its source without the peer") {
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const bool cancels = GENERATE(true, false);
  CAPTURE(memory, cancels);
  Crossing crossing(memory);
  crossing.source.Fill(kCanary);
  const Operation push = crossing.StartAndStall(Work::kPush, cancels ? kLong : kStalledTimeout);
  crossing.Partition();
  // Only the destination's blocks are unfenced.
  if (cancels) CHECK(push.Cancel().code() == Code::kDataLoss);
  CHECK(CodeOf(push) == Code::kDataLoss);

  crossing.source.Fill(kScribble);
  crossing.Release();
  CheckHandOverWorks(crossing.pair.far, crossing.pair.near);
  // The kernel may still send pages that were lent to it. Staging slots never are.
  if (memory == Memory::kPrivate) CHECK(crossing.destination.Count(kScribble) == 0);
}

TEST_CASE("A claim that is held across the end of its offer does not succeed") {
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const bool cancels = GENERATE(true, false);
  CAPTURE(memory, cancels);
  const Code outcome = cancels ? Code::kCancelled : Code::kDeadlineExceeded;
  Crossing crossing(memory);
  if (!cancels) crossing.lease = kStalledTimeout;
  const Operation claim =
      crossing.StartAndStall(Work::kClaim, cancels ? kLong : milliseconds(3000));
  crossing.Partition();
  if (cancels) CHECK(crossing.offer->Cancel().code() == outcome);
  CHECK(CodeOf(*crossing.offer) == outcome);

  crossing.source.Fill(kScribble);
  crossing.Release();
  CHECK(CodeOf(claim) == outcome);
  CheckHandOverWorks(crossing.pair.far, crossing.pair.near);
}

TEST_CASE("When the network is cut, both ends of a hand-over find their peer gone") {
  Crossing crossing(Memory::kShared);
  RelayedCluster& cluster = crossing.pair.cluster;
  const Operation claim = crossing.StartAndStall(Work::kClaim);
  (GENERATE(true, false) ? cluster.control() : cluster.data()).Cut();
  CHECK(CodeOf(claim) == Code::kUnavailable);
  CHECK(CodeOf(*crossing.offer) == Code::kUnavailable);
  CHECK(ComesToKeep(cluster[0], {}));
  CHECK(ComesToKeep(cluster[1], {}));
}

TEST_CASE("A flipped bit of the payload is caught with checksums on, and unseen with them off") {
  const Work work = GENERATE(Work::kPull, Work::kPush, Work::kClaim);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  CAPTURE(work, memory);
  Crossing crossing(memory);
  Relay& lane = crossing.pair.cluster.data();
  const auto cross = [&](bool checksum) {
    absl::Status result = ResultOf(crossing.Start(work, {kLong, checksum}));
    if (crossing.offer) {
      CHECK(CodeOf(*crossing.offer) == (result.ok() ? Code::kOk : Code::kCancelled));
    }
    return result;
  };

  lane.FlipAfter(0, crossing.source.Opening(kOffered[2]), 8005);
  CHECK_OK(cross(false));
  CHECK(crossing.destination.WrongBytes(kClaimed) == 1);

  lane.FlipAfter(0, crossing.source.Opening(kOffered[2]), 8005);
  const absl::Status damaged = cross(true);
  CHECK(damaged.code() == Code::kInternal);
  CHECK_THAT(std::string(damaged.message()), Contains("checksum"));
  CHECK(lane.flips() == 2);
  for (const int node : {0, 1}) {
    const auto counts_damage = [&](const char* report) {
      const Finished shown = Run({ProgramPath("npulink"), report, "--json"},
                                 crossing.pair.cluster[node].ClientEnvironment());
      return absl::StrContains(shown.out, R"(: "damaged")");
    };
    CHECK(Eventually([&] { return counts_damage(work == Work::kClaim ? "handovers" : "top"); }));
  }

  CHECK_OK(cross(true));
  CHECK(crossing.destination.Holds(kClaimed));
}

TEST_CASE("A flipped bit of a block list is caught with checksums on, and unseen with them off") {
  const Work work = GENERATE(Work::kPull, Work::kPush);
  const bool checksum = GENERATE(false, true);
  CAPTURE(work, checksum);
  Crossing crossing(Memory::kShared);
  // The list that travels is that of the other end. Its last block becomes a valid other one.
  const BlockList& list = work == Work::kPull ? kOffered : kClaimed;
  Relay& lane = crossing.pair.cluster.data();
  lane.FlipAfter(work == Work::kPull ? 1 : 0,
                 {reinterpret_cast<const char*>(list.data()), 2 * sizeof(uint64_t)}, 2);
  const Code code = CodeOf(crossing.Start(work, {kLong, checksum}));
  CHECK(lane.flips() == 1);
  CHECK(code == (checksum ? Code::kInternal : Code::kOk));
  CHECK_FALSE(crossing.destination.Holds(kClaimed));
  // No byte has moved, so no other request's block has suffered.
  if (checksum) CHECK(crossing.destination.IsAll(kCanary));
}

}  // namespace
}  // namespace npulink::test
