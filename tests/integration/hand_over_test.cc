// One prefill rank and one decode rank: the order of events, leases, and peers that go.

#include <atomic>
#include <future>
#include <iostream>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/integration/hand_over_rig.h"
#include "tests/support/child.h"

namespace npulink::test {
namespace {

struct Serving : Pair {
  explicit Serving(Lane lane, Memory memory = Memory::kShared, const KvLayout& model = SmallModel())
      : Pair(lane), source(far, model, memory), destination(near, model, memory) {}

  Offer StartOffer(const std::string& key, milliseconds lease = kLong,
                   std::optional<uint32_t> ready_layers = {}) const {
    OfferOptions options = source.Offering(key, lease);
    options.ready_layers = ready_layers;
    return Unwrap(far.endpoint->StartOffer(options));
  }
  Operation StartClaim(const std::string& key, milliseconds timeout = kLong) const {
    return Unwrap(near.endpoint->StartClaim(destination.Claiming(key, timeout)));
  }
  const Daemon& prefill_daemon() const { return cluster[far_node]; }
  bool KeepsNothing() const {
    return ComesToKeep(cluster[0], {}) && ComesToKeep(prefill_daemon(), {});
  }

  Pool source;
  Pool destination;
};

TEST_CASE("A claim gets the offered blocks, whether it comes before or after the offer") {
  Serving serving(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  serving.source.Write(kOffered);
  const std::string key = std::string("\0\xff\n", 3) + std::string(kMaxKeyBytes - 3, 'k');

  const Offer early_offer = serving.StartOffer(key);
  CHECK(ComesToKeep(serving.prefill_daemon(), {.offers = 1}));
  CHECK_FALSE(early_offer.Await({}));
  CHECK_OK(ResultOf(serving.StartClaim(key)));
  CHECK(serving.destination.Holds(kClaimed));
  CHECK_OK(ResultOf(early_offer));

  serving.destination.Fill(kCanary);
  ClaimOptions checked = serving.destination.Claiming(key);
  checked.checksum = true;
  const Operation early_claim = Unwrap(serving.near.endpoint->StartClaim(checked));
  CHECK(ComesToKeep(serving.prefill_daemon(), {.claims = 1}));
  CHECK(serving.StartOffer("another request").Cancel().code() == Code::kCancelled);
  CHECK_FALSE(early_claim.Await({}));
  CHECK_OK(ResultOf(serving.StartOffer(key)));
  CHECK_OK(ResultOf(early_claim));
  CHECK(serving.destination.Holds(kClaimed));
  CHECK(serving.KeepsNothing());
}

TEST_CASE("A key has one live offer, and a claim needs a link") {
  Serving serving(Lane::kShm);
  serving.source.Write(kOffered);
  const Offer offer = serving.StartOffer("request");
  CHECK(serving.far.endpoint->StartOffer(serving.source.Offering("request")).status().code() ==
        Code::kAlreadyExists);
  ClaimOptions unlinked = serving.destination.Claiming("request");
  unlinked.sources = {77};
  CHECK(CodeOf(Unwrap(serving.near.endpoint->StartClaim(unlinked))) == Code::kFailedPrecondition);

  CHECK_OK(ResultOf(serving.StartClaim("request")));
  CHECK_OK(ResultOf(offer));
  CHECK(serving.destination.Holds(kClaimed));
}

TEST_CASE("Layers move as they become ready, and none before") {
  Serving serving(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  serving.source.Fill(kScribble);
  const Offer offer = serving.StartOffer("request", kLong, 0);
  const Operation claim = serving.StartClaim("request");
  CHECK(offer.SetReady(4).code() == Code::kInvalidArgument);
  for (uint32_t layers = 1; layers <= SmallModel().layers; ++layers) {
    CAPTURE(layers);
    CHECK_FALSE(claim.Await(kWhile / 4));
    CHECK_FALSE(offer.Await({}));
    CHECK(serving.destination.Holds(kClaimed, {.layers = layers - 1}));
    serving.source.Write(kOffered, layers);
    CHECK_OK(offer.SetReady(layers));
    CHECK_OK(offer.SetReady(0));
    REQUIRE(Eventually([&] { return serving.destination.Holds(kClaimed, {.layers = layers}); }));
  }
  CHECK_OK(ResultOf(claim));
  CHECK_OK(ResultOf(offer));
  CHECK_OK(offer.SetReady(1));
}

TEST_CASE("A claim across or after the expiry gets the original bytes or an error") {
  const Lane lane = GENERATE(from_range(kLanes));
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  Serving serving(lane, memory, LargeModel());
  // Leases grow after each expiry and shrink after each success, and so stay about as long as a
  // hand-over takes on this machine.
  milliseconds lease{1};
  for (int round = 0; round < (OverRoce() ? 12 : 30); ++round) {
    CAPTURE(lane, memory, round, lease.count());
    serving.source.Write(kOffered);
    serving.destination.Fill(kCanary);
    const std::string key = absl::StrCat("request ", round);
    const Operation claim = serving.StartClaim(key);
    REQUIRE(ComesToKeep(serving.prefill_daemon(), {.claims = 1}));
    const Code offered = serving.StartOffer(key, lease).Wait().code();
    serving.source.Fill(kScribble);

    // An offer may expire before the daemon has seen it, and the claim then waits on.
    if (offered != Code::kOk && !claim.Await(kWhile)) claim.Cancel().IgnoreError();
    const Code claimed = CodeOf(claim);
    CHECK((offered == Code::kOk || offered == Code::kDeadlineExceeded));
    if (offered == Code::kOk) CHECK(claimed == Code::kOk);
    if (claimed == Code::kOk) CHECK(serving.destination.Holds(kClaimed));
    lease = claimed == Code::kOk ? (lease + milliseconds(1)) / 2 : 2 * lease;
    REQUIRE(serving.KeepsNothing());
  }

  serving.destination.Fill(kCanary);
  CHECK(CodeOf(serving.StartOffer("late", milliseconds(1))) == Code::kDeadlineExceeded);
  CHECK(CodeOf(serving.StartClaim("late", kWhile)) == Code::kDeadlineExceeded);
  CHECK(serving.destination.IsAll(kCanary));
}

TEST_CASE("Taking an offer's memory away cancels both ends") {
  Serving serving(GENERATE(from_range(kLanes)));
  serving.source.Write(kOffered);
  const Offer unclaimed = serving.StartOffer("unclaimed");
  const Offer offer = serving.StartOffer("request", kLong, 1);
  const Operation claim = serving.StartClaim("request");
  REQUIRE(Eventually([&] { return serving.destination.Holds(kClaimed, {.layers = 1}); }));
  CHECK_OK(GENERATE(true, false) ? serving.far.endpoint->UnregisterCache(1)
                                 : serving.far.session.Free(serving.source.data()));
  CHECK(CodeOf(unclaimed) == Code::kCancelled);
  CHECK(CodeOf(offer) == Code::kCancelled);
  CHECK(CodeOf(claim) == Code::kCancelled);
  CHECK(serving.KeepsNothing());
}

TEST_CASE("Taking a claim's memory away cancels both ends, also while the claim only waits") {
  Serving serving(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  const Offer offer = serving.StartOffer("request", kLong, 0);
  const Operation claim = serving.StartClaim("request");
  const Operation early = serving.StartClaim("not offered yet");
  REQUIRE(ComesToKeep(serving.prefill_daemon(), {.offers = 1, .claims = 2}));
  CHECK_OK(serving.near.endpoint->UnregisterCache(1));
  CHECK(CodeOf(early) == Code::kCancelled);
  CHECK(CodeOf(claim) == Code::kCancelled);
  CHECK(CodeOf(offer) == Code::kCancelled);
  CHECK(serving.KeepsNothing());
}

TEST_CASE("A late claim learns at once why its offer failed, until the key is offered again") {
  Serving serving(GENERATE(from_range(kLanes)));
  serving.source.Write(kOffered);
  CHECK(serving.StartOffer("request").Cancel().code() == Code::kCancelled);
  CHECK(CodeOf(serving.StartClaim("request")) == Code::kCancelled);
  const Offer again = serving.StartOffer("request");
  CHECK_OK(ResultOf(serving.StartClaim("request")));
  CHECK_OK(ResultOf(again));
  CHECK(serving.destination.Holds(kClaimed));
}

TEST_CASE("A claim that is cancelled at once still ends its offer") {
  Serving serving(GENERATE(from_range(kLanes)));
  for (int i = 0; i < 50; ++i) {
    const std::string key = absl::StrCat("request ", i);
    const Offer offer = serving.StartOffer(key, std::chrono::minutes(1), /*ready_layers=*/0);
    CHECK(serving.StartClaim(key).Cancel().code() == Code::kCancelled);
    CHECK(CodeOf(offer) == Code::kCancelled);
  }
}

TEST_CASE("A handler that makes an offer under a taken key holds nothing up") {
  std::promise<absl::StatusOr<Offer>> second;
  const Serving serving(Lane::kShm);
  const Offer taken = serving.StartOffer("taken");
  const Offer first = serving.StartOffer("first");
  first.OnEnd([&](const absl::Status& /*result*/) {
    second.set_value(serving.far.endpoint->StartOffer(serving.source.Offering("taken")));
  });
  CHECK(first.Cancel().code() == Code::kCancelled);
  CHECK(second.get_future().get().status().code() == Code::kAlreadyExists);
  CHECK(taken.Cancel().code() == Code::kCancelled);
}

TEST_CASE("1,000 abandoned hand-overs each end once and hold nothing") {
  constexpr int kHandOvers = 1000;
  constexpr milliseconds kShort{40};
  // An offer's, then its claim's. They outlive the sessions, whose threads count in them.
  std::vector<std::atomic<int>> endings(2 * kHandOvers);
  Serving serving(GENERATE(from_range(kLanes)), GENERATE(Memory::kShared, Memory::kPrivate));
  CheckHandOverWorks(serving.far, serving.near);
  const int mappings = serving.prefill_daemon().resources().memfd_mappings;

  std::mt19937 random(6);
  std::vector<int> expected(endings.size());
  std::atomic<int> surprises = 0;
  const auto count = [&](const Operation& operation, int index) {
    expected[index] = 1;
    operation.OnEnd([&endings, &surprises, index](const absl::Status& result) {
      if (!absl::IsCancelled(result) && !absl::IsDeadlineExceeded(result)) ++surprises;
      ++endings[index];
    });
    return operation;
  };
  for (int i = 0; i < kHandOvers; ++i) {
    const std::string key = absl::StrCat("request ", i);
    // The last layer never becomes ready, so none of them can be done.
    const auto offer = [&](milliseconds lease) {
      return count(serving.StartOffer(key, lease, random() % 3), 2 * i);
    };
    const auto claim = [&](milliseconds timeout) {
      return count(serving.StartClaim(key, timeout), 2 * i + 1);
    };
    const uint32_t kind = random() % 8;
    const bool cancels = kind % 2 == 0;
    const milliseconds limit = cancels ? kLong : kShort;
    // Alone, or with another end that is left to itself.
    if (kind / 2 == 2) claim(10 * kShort);
    if (kind / 2 == 3) offer(10 * kShort);
    const Operation abandoned = kind / 2 % 2 == 0 ? offer(limit) : claim(limit);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
    if (cancels) CHECK(abandoned.Cancel().code() == Code::kCancelled);
  }

  CHECK(Eventually([&] { return std::equal(endings.begin(), endings.end(), expected.begin()); }));
  CHECK(serving.KeepsNothing());
  CheckHandOverWorks(serving.far, serving.near);
  CHECK(std::equal(endings.begin(), endings.end(), expected.begin()));
  CHECK(surprises == 0);
  CHECK(serving.prefill_daemon().resources().memfd_mappings == mappings);
  CHECK_OK(serving.far.endpoint->UnregisterCache(1));
  CHECK_OK(serving.near.endpoint->UnregisterCache(1));
}

// Takes its part in a hand-over of which only one layer is ready, and waits to be killed.
const ChildProgram kRank("rank", [](const std::vector<std::string>& arguments) {
  const bool prefills = arguments.at(0) == "prefill";
  const std::string& prefill_name = arguments.at(1);
  const KvLayout model = SmallModel();
  CacheLayout cache{.blocks = Pool::kBlocks,
                    .block_bytes = uint64_t{model.kv_heads} * model.block_tokens * model.head_size *
                                   model.element_bytes};
  const Session session = Session::Attach().value();
  for (uint32_t tensor = 0; tensor < model.layers * model.tensors_per_layer; ++tensor) {
    cache.tensors.push_back(session.Allocate(0, cache.blocks * cache.block_bytes).value());
  }
  const auto endpoint =
      Endpoint::Open(session, {0, prefills ? kFar : kNear, prefills ? prefill_name : ""}).value();
  if (!endpoint->RegisterCache(1, cache).ok()) return 1;
  if (prefills) {
    const Offer offer = endpoint->StartOffer({"request", {{1, model}}, kOffered, kLong, 1}).value();
    std::cout << "started\n";
    return offer.Wait().raw_code();
  }
  if (!endpoint->LinkTo(prefill_name, kPatience).ok()) return 1;
  const Operation claim =
      endpoint->StartClaim({"request", {kFar}, {{1, model}}, kClaimed, 0, kLong}).value();
  std::cout << "started\n";
  return claim.Wait().raw_code();
});

TEST_CASE("When prefill or its daemon is killed, a claim finds its peer gone") {
  const Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  Process prefill(kRank.Command({"prefill", name}), cluster[1].ClientEnvironment());
  REQUIRE(prefill.ReadLine() == "started");
  Party decode(cluster[0], {.cluster_id = kNear});
  const Pool destination(decode, SmallModel());
  REQUIRE_OK(decode.endpoint->LinkTo(name, kPatience).status());
  const Operation waiting = Unwrap(decode.endpoint->StartClaim(destination.Claiming("never made")));
  const Operation reading = Unwrap(decode.endpoint->StartClaim(destination.Claiming("request")));
  REQUIRE(Eventually([&] { return !destination.IsAll(kCanary); }));

  const bool kills_daemon = GENERATE(false, true);
  kills_daemon ? cluster[1].Kill() : prefill.Kill();
  const Code gone = kills_daemon ? Code::kUnavailable : Code::kAborted;
  CHECK(CodeOf(waiting) == gone);
  CHECK(CodeOf(reading) == gone);
  if (kills_daemon) CHECK(prefill.Wait() == static_cast<int>(gone));
  if (!kills_daemon) CHECK(ComesToKeep(cluster[1], {}));
}

TEST_CASE("When decode or its daemon is killed, an offer finds its peer gone") {
  const Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  Party prefill(cluster[1], {.cluster_id = kFar, .name = name});
  const Pool source(prefill, SmallModel());
  OfferOptions options = source.Offering("request");
  options.ready_layers = 1;
  const Offer offer = Unwrap(prefill.endpoint->StartOffer(options));
  Process decode(kRank.Command({"decode", name}), cluster[0].ClientEnvironment());
  REQUIRE(decode.ReadLine() == "started");
  REQUIRE(ComesToKeep(cluster[1], {.offers = 1, .claims = 1}));

  const bool kills_daemon = GENERATE(false, true);
  kills_daemon ? cluster[0].Kill() : decode.Kill();
  const Code gone = kills_daemon ? Code::kUnavailable : Code::kAborted;
  CHECK(CodeOf(offer) == gone);
  if (kills_daemon) CHECK(decode.Wait() == static_cast<int>(gone));
  CHECK(ComesToKeep(cluster[1], {}));
}

}  // namespace
}  // namespace npulink::test
