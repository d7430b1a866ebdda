// A party that is huge, or has stalled, takes only its share of each pool and loop.

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <vector>

#include "client/core/control/control.h"
#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;

std::string NameAt(int node, int index) {
  return absl::StrCat(Cluster::Ip(node), ":", 26000 + index);
}

TEST_CASE("Claims of millions of tokens, with their heads split, bring every byte") {
  constexpr uint32_t kRanks = 4;
  constexpr uint64_t kBlocks = 20'000;
  constexpr uint64_t kTokens = 128;
  const uint64_t claims = GENERATE(1, 10);
  const auto layout = [](uint32_t ranks, uint32_t rank) {
    return KvLayout{.layers = 1,
                    .tensors_per_layer = 1,
                    .kv_heads = kRanks,
                    .head_size = 1,
                    .element_type = "uint32",
                    .element_bytes = 4,
                    .block_tokens = kTokens,
                    .tp_size = ranks,
                    .tp_rank = rank};
  };
  const auto make_cache = [](const Party& party, uint64_t heads) {
    void* const memory = Unwrap(party.session.Allocate(0, kBlocks * kTokens * heads * 4));
    REQUIRE_OK(party.endpoint->RegisterCache(1, {{memory}, kBlocks, kTokens * heads * 4}));
    return absl::MakeSpan(static_cast<uint32_t*>(memory), kBlocks * kTokens * heads);
  };

  const Cluster cluster;
  const Party decode(cluster[0], {.cluster_id = 100});
  const absl::Span<uint32_t> got = make_cache(decode, kRanks);
  std::deque<Party> prefills;
  std::vector<uint64_t> sources;
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    prefills.emplace_back(cluster[1],
                          EndpointOptions{.cluster_id = rank + 1, .name = NameAt(1, rank)});
    uint32_t token = 0;
    for (uint32_t& word : make_cache(prefills.back(), 1)) word = token++ * kRanks + rank;
    sources.push_back(Unwrap(decode.endpoint->LinkTo(NameAt(1, rank), kPatience)));
  }

  std::vector<Operation> operations;
  for (uint64_t claim = 0; claim < claims; ++claim) {
    BlockList blocks(kBlocks / claims);
    std::iota(blocks.begin(), blocks.end(), claim * blocks.size());
    const std::string key = absl::StrCat(claim);
    operations.push_back(Unwrap(decode.endpoint->StartClaim({.key = key,
                                                             .sources = sources,
                                                             .caches = {{1, layout(1, 0)}},
                                                             .blocks = blocks,
                                                             .timeout = kLong})));
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      operations.push_back(Unwrap(prefills[rank].endpoint->StartOffer(
          {.key = key, .caches = {{1, layout(kRanks, rank)}}, .blocks = blocks, .lease = kLong})));
    }
  }
  for (const Operation& operation : operations) REQUIRE_OK(operation.Wait());
  uint32_t expected = 0;
  CHECK(std::ranges::all_of(got, [&expected](uint32_t word) { return word == expected++; }));
}

// One process on node 0 has links to many on node 1, and to one on node 2.
struct Neighbourhood {
  static constexpr int kNeighbours = 24;
  static constexpr size_t kBytes = 8 << 20;

  Neighbourhood() {
    for (int index = 0; index < kNeighbours; ++index) {
      neighbours.emplace_back(cluster[1],
                              EndpointOptions{.cluster_id = 10U + index, .name = NameAt(1, index)});
      theirs.emplace_back(neighbours.back(), Memory::kShared, kBytes);
      REQUIRE_OK(own.endpoint->LinkTo(NameAt(1, index), kPatience).status());
    }
    REQUIRE_OK(own.endpoint->LinkTo(NameAt(2, 0), kPatience).status());
  }

  void CheckHealthyLinkWorks() {
    const Range near = small.All();
    const Range far = healthy_memory.All();
    healthy_memory.Scramble(1);
    REQUIRE_OK(own.endpoint->Pull(uint64_t{2}, Only(far), Only(near), kPatience));
    CHECK(std::memcmp(small.data(), healthy_memory.data(), kBytes) == 0);
    small.Scramble(2);
    REQUIRE_OK(own.endpoint->Push(uint64_t{2}, Only(near), Only(far), kPatience));
    CHECK(std::memcmp(small.data(), healthy_memory.data(), kBytes) == 0);
  }

  Cluster cluster{{.nodes = 3}};
  Party own{cluster[0], {.cluster_id = 1}};
  Party healthy{cluster[2], {.cluster_id = 2, .name = NameAt(2, 0)}};
  Buffer small{own, Memory::kPrivate, kBytes};
  Buffer large{own, Memory::kPrivate, kBytes};
  Buffer healthy_memory{healthy, Memory::kShared, kBytes};
  std::deque<Party> neighbours;
  std::deque<Buffer> theirs;
};

TEST_CASE_METHOD(Neighbourhood, "Links to a frozen node leave staging slots for the others") {
  cluster[1].Freeze();
  const Range near = large.All();
  std::vector<Operation> stuck;
  for (int index = 0; index < kNeighbours; ++index) {
    theirs[index].Scramble(3);
    const Range far = theirs[index].All();
    stuck.push_back(
        Unwrap(own.endpoint->StartPull(uint64_t{10} + index, Only(far), Only(near), {kLong})));
  }
  CheckHealthyLinkWorks();
  CHECK(std::ranges::none_of(stuck,
                             [](const Operation& pull) { return pull.Await({}).has_value(); }));

  // Most of these have no slot, and pass through the daemon's buffers.
  cluster[1].Thaw();
  for (const Operation& pull : stuck) REQUIRE_OK(pull.Wait());
  CHECK(std::memcmp(large.data(), theirs[0].data(), kBytes) == 0);
}

TEST_CASE_METHOD(Neighbourhood, "More readers than there are staging slots all get their bytes") {
  large.Scramble(4);
  const Range source = large.All();
  std::vector<Operation> pulls;
  for (int index = 0; index < kNeighbours; ++index) {
    const Range destination = theirs[index].All();
    pulls.push_back(Unwrap(neighbours[index].endpoint->StartPull(uint64_t{1}, Only(source),
                                                                 Only(destination), {kLong})));
  }
  // Chunks now wait in the lane, with all the slots that lanes may have.
  cluster[1].Freeze();
  CheckHealthyLinkWorks();
  cluster[1].Thaw();
  for (int index = 0; index < kNeighbours; ++index) {
    REQUIRE_OK(pulls[index].Wait());
    CHECK(std::memcmp(theirs[index].data(), large.data(), kBytes) == 0);
  }
}

TEST_CASE_METHOD(Neighbourhood, "Tasks for a frozen peer leave room in the queue for the others") {
  // The long lists fill the arena first, and the short ones the tickets.
  const size_t pieces = GENERATE(1, 100'000);
  const auto cut = [pieces](const Buffer& buffer) {
    std::vector<Range> ranges;
    for (size_t i = 0; i < pieces; ++i) ranges.push_back({buffer.All().address + 2 * i, 1});
    return ranges;
  };
  const std::vector<Range> near = cut(large);
  cluster[1].Freeze();
  for (int index = 0; index < 3; ++index) {
    const std::vector<Range> far = cut(theirs[index]);
    const auto start = [&](std::chrono::milliseconds timeout) {
      return own.endpoint->StartPull(uint64_t{10} + index, absl::MakeConstSpan(far),
                                     absl::MakeConstSpan(near), {timeout});
    };
    // A pull waits for room as long as its time-out, so a short one looks first.
    while (true) {
      const absl::StatusOr<Operation> probe = start(1ms);
      if (absl::IsResourceExhausted(probe.status())) break;
      REQUIRE_OK(probe.status());
      probe->RequestCancel();
      REQUIRE_OK(start(2 * kLong).status());
    }
  }
  CheckHealthyLinkWorks();
  cluster[1].Thaw();
}

TEST_CASE("A process with very many channels ends without silencing its daemon") {
  const size_t count =
      secure_getenv("NPULINK_TEST_FULL") != nullptr ? kMaxChannels : kMaxChannels / 4;
  const Cluster cluster;
  const Party callee(cluster[1], {});
  std::optional<Party> caller(std::in_place, cluster[0], EndpointOptions{});
  std::vector<ChannelOptions> options(count, {.key = "many", .remote_ip = Cluster::Ip(0)});
  const std::vector<ChannelId> ends = Unwrap(callee.endpoint->OpenChannels(options, 2 * kLong));
  options.assign(count, {.key = "many", .remote_ip = Cluster::Ip(1), .dials = true});
  REQUIRE_OK(caller->endpoint->OpenChannels(options, 2 * kLong).status());
  REQUIRE(std::ranges::count(Unwrap(callee.session.AwaitChannels(ends, 2 * kLong)),
                             ChannelStatus::kReady) == std::ssize(ends));

  // The daemon answers while only some of the channels are closed.
  const std::unique_ptr<internal::Control> control =
      Unwrap(internal::Control::Connect(cluster[0].socket()));
  const std::jthread closer([&caller] { caller.reset(); });
  bool seen_half_way = false;
  for (uint64_t left = count; left != 0;) {
    v1::ListChannelsRequest request;
    request.set_limit(1);
    v1::ListChannelsResponse list;
    REQUIRE_OK(control->Call(request, list));
    left = list.remaining() + list.channels_size();
    seen_half_way |= left != 0 && left != count;
  }
  CHECK(seen_half_way);
}

}  // namespace
}  // namespace npulink::test
