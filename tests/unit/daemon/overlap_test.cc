// The search for bytes that are named twice, against a count of every byte.

#include "daemon/memory/overlap.h"

#include <map>
#include <numeric>
#include <random>

#include "tests/support/testing.h"

namespace npulink::daemon {
namespace {

// Its regions lie apart, interleaved or on top of each other, as chance has it.
struct RandomExtents {
  explicit RandomExtents(std::mt19937_64& random) {
    const uint64_t spread = uint64_t{8} << random() % 8;
    for (uint64_t groups = 1 + random() % 2; groups > 0; --groups) {
      std::vector<uint64_t> addresses(1 + random() % 3);
      for (uint64_t& address : addresses) {
        const auto region = std::make_shared<Region>();
        address = region->address = random() % spread;
        region->length = 64;
        extents.AddRegion(region);
      }
      if (random() % 3 == 0) {
        AddRows(random, addresses);
        REQUIRE_OK(extents.CloseGroup());
        continue;
      }
      for (uint64_t runs = 1 + random() % 3; runs > 0; --runs) {
        const uint64_t offset = random() % 60;
        const uint64_t length = 1 + random() % 4;
        extents.AddRun(offset, length);
        for (const uint64_t address : addresses) {
          for (uint64_t at = 0; at < length; ++at) ++uses[address + offset + at];
        }
      }
      REQUIRE_OK(extents.CloseGroup());
    }
  }

  void AddRows(std::mt19937_64& random, const std::vector<uint64_t>& addresses) {
    const auto some_rows = [&] { return ipc::Rows{1 + random() % 2, 1 + random() % 6}; };
    const Extents::Pattern pattern =
        Extents::Pattern::Of(1 + random() % 2, {some_rows(), some_rows()}).value();
    std::vector<uint64_t> blocks(1 + random() % 2);
    for (uint64_t& block : blocks) block = random() % 4;
    const uint64_t stride = 1 + random() % 16;
    extents.AddBlocks(blocks, stride, 0, pattern);
    for (const uint64_t address : addresses) {
      for (const uint64_t block : blocks) {
        for (uint64_t at = 0; at < pattern.bytes(); ++at) {
          ++uses[address + block * stride + pattern.OffsetOf(at / pattern.length) +
                 at % pattern.length];
        }
      }
    }
  }

  Extents extents;
  std::map<uint64_t, int> uses;
};

TEST_CASE("A repeated byte is found exactly when there is one") {
  std::mt19937_64 random(1);
  int found = 0;
  for (int round = 0; round < 20'000; ++round) {
    RandomExtents drawn(random);
    const std::optional<uint64_t> repeated = test::Unwrap(FindRepeatedByte(drawn.extents));
    const bool expected = std::ranges::any_of(drawn.uses, [](auto use) { return use.second > 1; });
    REQUIRE(repeated.has_value() == expected);
    if (repeated) REQUIRE(drawn.uses[*repeated] > 1);
    found += expected ? 1 : 0;
  }
  CHECK(found > 2000);
  CHECK(found < 18'000);
}

TEST_CASE("Layers that share their blocks are checked without a list of their pieces") {
  constexpr uint64_t kLayers = 160;
  std::vector<uint64_t> blocks(100'000);
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  Extents extents;
  for (uint64_t layer = 0; layer < kLayers; ++layer) {
    const auto region = std::make_shared<Region>();
    region->address = layer * 64;
    extents.AddRegion(region);
  }
  extents.AddBlocks(blocks, kLayers * 64, 8, Extents::Pattern::Of(8, {{{4, 16}}}).value());
  REQUIRE_OK(extents.CloseGroup());
  CHECK_FALSE(test::Unwrap(FindRepeatedByte(extents)));
}

TEST_CASE("A byte of both source and destination is found exactly when there is one") {
  std::mt19937_64 random(2);
  int found = 0;
  for (int round = 0; round < 20'000; ++round) {
    const RandomExtents source(random);
    const RandomExtents destination(random);
    const bool onto_itself = source.extents.pieces() == 1 && destination.extents.pieces() == 1 &&
                             source.uses.begin()->first == destination.uses.begin()->first;
    const bool expected = !onto_itself && std::ranges::any_of(source.uses, [&](auto use) {
      return destination.uses.contains(use.first);
    });
    const std::optional<uint64_t> shared =
        test::Unwrap(FindSharedByte(source.extents, destination.extents));
    REQUIRE(shared.has_value() == expected);
    if (shared) REQUIRE((source.uses.contains(*shared) && destination.uses.contains(*shared)));
    found += expected ? 1 : 0;
  }
  CHECK(found > 2000);
  CHECK(found < 18'000);
}

}  // namespace
}  // namespace npulink::daemon
