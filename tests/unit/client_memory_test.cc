#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "client/core/memory/address_set.h"
#include "client/core/memory/region_table.h"
#include "client/core/memory/span_allocator.h"
#include "tests/support/testing.h"

namespace npulink::internal {
namespace {

TEST_CASE("Spans are whole grains, and the lowest gap that fits is taken") {
  SpanAllocator spans(256, 64);
  CHECK(spans.Allocate(0) == 0U);
  CHECK(spans.Allocate(65) == 64U);
  CHECK_FALSE(spans.Allocate(65));
  CHECK_FALSE(spans.Allocate(UINT64_MAX));
  spans.Free(0, 0);
  CHECK(spans.Allocate(64) == 0U);
  CHECK(spans.Allocate(1) == 192U);
  CHECK_FALSE(spans.Allocate(1));
}

TEST_CASE("The span allocator agrees with a map of its grains") {
  constexpr uint64_t kGrain = 8;
  constexpr uint64_t kGrains = 200;
  std::mt19937_64 random(GENERATE(1, 2, 3));
  SpanAllocator spans(kGrains * kGrain, kGrain);
  std::vector<char> used(kGrains);
  std::vector<Range> held;
  const auto grains = [](uint64_t length) { return (length + kGrain - 1) / kGrain; };

  for (int step = 0; step < 5000; ++step) {
    if (!held.empty() && random() % 5 < 2) {
      std::swap(held[random() % held.size()], held.back());
      spans.Free(held.back().address, held.back().length);
      std::fill_n(used.begin() + held.back().address / kGrain, grains(held.back().length), 0);
      held.pop_back();
      continue;
    }
    const uint64_t length = 1 + random() % (20 * kGrain);
    const auto gap = std::search_n(used.begin(), used.end(), grains(length), 0);
    const auto offset = spans.Allocate(length);
    REQUIRE(offset.has_value() == (gap != used.end()));
    if (!offset) continue;
    REQUIRE(*offset == (gap - used.begin()) * kGrain);
    std::fill_n(gap, grains(length), 1);
    held.push_back({*offset, length});
  }

  for (const Range span : held) spans.Free(span.address, span.length);
  CHECK(spans.Allocate(kGrains * kGrain) == 0U);
}

TEST_CASE("An address set agrees with a map of its bytes") {
  std::mt19937_64 random(7);
  const auto any_range = [&] { return Range{random() % 80, random() % 20}; };
  for (int round = 0; round < 100; ++round) {
    std::vector<Range> ranges(random() % 8);
    std::generate(ranges.begin(), ranges.end(), any_range);
    std::vector<char> bytes(100);
    for (const Range range : ranges) std::fill_n(bytes.begin() + range.address, range.length, 1);
    const AddressSet set(ranges);
    for (int probe = 0; probe < 50; ++probe) {
      const Range range = any_range();
      const auto first = bytes.begin() + range.address;
      const uint64_t inside = std::count(first, first + range.length, 1);
      REQUIRE(set.Covers(range) == (inside == range.length));
      REQUIRE(set.Overlaps(range) == (inside > 0));
    }
  }
}

TEST_CASE("A range that wraps around is not covered by the addresses it wraps to") {
  CHECK_FALSE(AddressSet({{0, 100}}).Covers({50, UINT64_MAX}));
  CHECK(AddressSet({{50, UINT64_MAX}}).Overlaps({1000, 1}));
}

TEST_CASE("Staging reaches only memory that is registered, addressable and fenced") {
  RegionTable table;
  const Registration::Key key{1, Registration::Kind::kCache, 5};
  REQUIRE(table.Add({key,
                     {{1, {100, 50}},
                      {2, {150, 50}, /*segment=*/8},
                      {.id = 3, .range = {200, 50}, .segment = 9, .opaque = true}}}));
  const auto copies = [&](uint64_t address, uint64_t length) {
    bool copied = false;
    const bool allowed = table.CopyIfAllowed({{100, 1}, {address, length}}, [&] { copied = true; });
    REQUIRE(allowed == copied);
    return copied;
  };
  CHECK(copies(100, 100));
  CHECK_FALSE(copies(99, 2));
  CHECK_FALSE(copies(199, 2));

  const ipc::Part second_tensor{
      {.kind = ipc::PartKind::kBlocks, .cache = 5, .first_tensor = 1, .tensor_count = 1}};
  table.MarkUnfenced(0, table.Footprint(1, {second_tensor}));
  CHECK(copies(100, 50));
  CHECK_FALSE(copies(149, 2));
  table.MarkFenced(0);
  CHECK(copies(149, 2));

  CHECK(table.Remove(key).size() == 1);
  CHECK_FALSE(copies(100, 1));
}

}  // namespace
}  // namespace npulink::internal
