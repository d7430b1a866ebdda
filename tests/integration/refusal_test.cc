// Transfers that could not come out right are refused before a byte moves.

#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

void CheckRefused(const absl::Status& result, const std::string& cause) {
  CHECK(result.code() == Code::kInvalidArgument);
  CHECK_THAT(result.ToString(), Contains(cause));
}

// Two tensors of four blocks, which either layout below fills.
struct Declared {
  Declared(Party& party, const std::optional<KvLayout>& contents, bool remote_accessible = true)
      : memory(party, Memory::kShared, 512) {
    REQUIRE_OK(party.endpoint->UnregisterRegion(memory.region()));
    REQUIRE_OK(party.endpoint->RegisterCache(
        1, {{memory.data(), memory.data() + 256}, 4, 64, contents, remote_accessible}));
  }

  const Buffer memory;
  const BlockList list = {0, 1, 2, 3};
  const Blocks all{1, 0, 2, list, 0, 64};
};

const KvLayout kDeclared{.layers = 1,
                         .kv_heads = 2,
                         .head_size = 4,
                         .element_type = "bfloat16",
                         .element_bytes = 2,
                         .block_tokens = 4};

TEST_CASE("A destination that has a byte twice is refused") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  Endpoint& near = *pair.near.endpoint;
  const Pool own(pair.near, SmallModel(), memory);
  const Pool other(pair.far, SmallModel(), memory);
  const BlockList repeating = {1, 4, 1};
  const Blocks apart = own.Select(kOffered);
  const Blocks twice = own.Select(repeating);
  CheckRefused(near.Pull(kFar, Only(apart), Only(twice), kPatience), "twice");
  CheckRefused(near.Push(kFar, Only(apart), Only(twice), kPatience), "twice");
  CheckRefused(near.Copy(Only(apart), Only(twice), kPatience), "twice");
  const BlockList shifted = {2, 7, 3};
  CheckRefused(near.Copy(Only(apart), Only(own.Select(shifted)), kPatience), "both");

  const Buffer source(pair.far, memory, 200);
  const Buffer destination(pair.near, memory, 200);
  source.Scramble(1);
  const std::array overlapping = {destination.At(99, 100), destination.At(0, 100)};
  CheckRefused(near.Pull(kFar, Only(source.All()), overlapping, kPatience), "twice");
  CHECK(destination.IsAll(kCanary));
  CHECK_OK(near.Pull(kFar, Only(twice), Only(apart), kPatience));
}

TEST_CASE("Where the last piece is to win, it wins whole") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  Party lenient(pair.cluster[0], {.cluster_id = 7, .last_piece_wins = true});
  REQUIRE_OK(lenient.endpoint->LinkTo(pair.far_name, kPatience).status());
  // Each piece is many chunks.
  constexpr size_t kPiece = (5 << 20) + 3;
  const Buffer own(lenient, memory, 3 * kPiece);
  const Buffer other(pair.far, memory, 3 * kPiece);
  const bool pull = GENERATE(true, false);
  const Buffer& source = pull ? other : own;
  const Buffer& destination = pull ? own : other;
  source.Scramble(1);

  const std::array places = {destination.At(0, kPiece), destination.At(0, kPiece),
                             destination.At(7, kPiece)};
  REQUIRE_OK(pull ? lenient.endpoint->Pull(kFar, Only(source.All()), places, kPatience)
                  : lenient.endpoint->Push(kFar, Only(source.All()), places, kPatience));
  std::vector<uint8_t> expected(3 * kPiece, kCanary);
  std::copy_n(source.data() + kPiece, kPiece, expected.begin());
  std::copy_n(source.data() + 2 * kPiece, kPiece, expected.begin() + 7);
  CHECK(destination.Holds(expected));
}

TEST_CASE("Whole blocks do not move between caches whose layouts contradict each other") {
  using Change = void (*)(KvLayout&);
  const Change change = GENERATE(
      as<Change>(), [](KvLayout& layout) { layout.element_type = "float16"; },
      [](KvLayout& layout) { layout.heads_first = !layout.heads_first; },
      [](KvLayout& layout) { std::swap(layout.kv_heads, layout.head_size); },
      [](KvLayout& layout) { std::swap(layout.kv_heads, layout.block_tokens); },
      [](KvLayout& layout) { std::swap(layout.layers, layout.tensors_per_layer); },
      [](KvLayout& layout) {
        layout.kv_heads = 4;
        layout.tp_size = 2;
      });
  KvLayout different = kDeclared;
  change(different);
  Pair pair(Lane::kTcp);
  const Declared own(pair.near, kDeclared);
  const Declared other(pair.far, different);
  other.memory.Fill(kScribble);
  CheckRefused(pair.near.endpoint->Pull(kFar, Only(other.all), Only(own.all), kPatience),
               "layouts differ");
  CheckRefused(pair.near.endpoint->Push(kFar, Only(own.all), Only(other.all), kPatience),
               "layouts differ");
  CHECK(own.memory.IsAll(kCanary));
  CHECK(other.memory.IsAll(kScribble));
}

TEST_CASE("Layouts that agree, or of which one is not declared, are no obstacle") {
  KvLayout short_name = kDeclared;
  short_name.element_type = "BF16";
  Pair pair(GENERATE(from_range(kLanes)));
  const Declared own(pair.near, kDeclared);
  const Declared other(pair.far,
                       GENERATE_REF(as<std::optional<KvLayout>>(), short_name, std::nullopt));
  other.memory.Scramble(1);
  CHECK_OK(pair.near.endpoint->Pull(kFar, Only(other.all), Only(own.all), kPatience));
  CHECK(own.memory.Holds(other.memory.Contents()));
}

TEST_CASE("Peers reach a cache that is not remote_accessible neither by id nor by address") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Declared own(pair.near, std::nullopt);
  const Declared hidden(pair.far, std::nullopt, false);
  hidden.memory.Fill(kScribble);
  if (GENERATE(false, true)) {
    pair.cluster[pair.far_node].Restart();
    REQUIRE(Eventually([&] {
      return pair.near.endpoint->Resolve(kFar, kPatience).ok() &&
             pair.far.endpoint->Resolve(kNear, kPatience).ok();
    }));
  }
  Endpoint& near = *pair.near.endpoint;
  CheckRefused(near.Pull(kFar, Only(hidden.all), Only(own.all), kPatience), "remote_accessible");
  CheckRefused(near.Push(kFar, Only(own.all), Only(hidden.all), kPatience), "remote_accessible");
  const Range here = own.memory.At(0, 64);
  const Range there = hidden.memory.At(0, 64);
  CHECK(near.Pull(kFar, Only(there), Only(here), kPatience).code() == Code::kOutOfRange);
  CHECK(near.Push(kFar, Only(here), Only(there), kPatience).code() == Code::kOutOfRange);
  CHECK(own.memory.IsAll(kCanary));
  CHECK(hidden.memory.IsAll(kScribble));

  CHECK_OK(pair.far.endpoint->Push(kNear, Only(hidden.all), Only(own.all), kPatience));
  CHECK(own.memory.IsAll(kScribble));
}

}  // namespace
}  // namespace npulink::test
