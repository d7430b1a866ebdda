// Selections against a session's memory, compared byte by byte with a plain expansion.

#include "daemon/memory/address_space.h"

#include <cstring>
#include <random>
#include <vector>

#include "tests/support/testing.h"

namespace npulink::daemon {
namespace {

using Addresses = std::vector<uint64_t>;
using Words = std::vector<uint64_t>;
using ipc::PartHeader;
using ipc::PartKind;
using test::Unwrap;

constexpr uint32_t kEndpoint = 1;
constexpr uint64_t kCacheId = 7;
constexpr uint64_t kTensors = 5;
constexpr uint64_t kBlocks = 6;
constexpr uint64_t kBlockBytes = 8;
constexpr uint64_t kTensorBytes = kBlocks * kBlockBytes;

constexpr uint64_t TensorAddress(uint64_t tensor) { return 1000 + tensor * kTensorBytes; }

std::shared_ptr<Region> PrivateRegion(uint64_t id, uint64_t address, uint64_t length) {
  auto region = std::make_shared<Region>();
  region->id = id;
  region->endpoint = kEndpoint;
  region->address = address;
  region->length = length;
  return region;
}

void Append(Words& words, const PartHeader& header, const Words& list) {
  ipc::AppendPart(header, list, words);
}

// Tensor t is region t + 1, and the tensors lie back to back.
struct Fixture {
  Fixture() {
    std::vector<std::shared_ptr<Region>> regions;
    Cache cache{.key = {kEndpoint, kCacheId}, .blocks = kBlocks, .block_bytes = kBlockBytes};
    for (uint64_t tensor = 0; tensor < kTensors; ++tensor) {
      regions.push_back(PrivateRegion(tensor + 1, TensorAddress(tensor), kTensorBytes));
      cache.tensors.push_back(tensor + 1);
    }
    REQUIRE_OK(space.Add(regions, {cache}));
  }

  absl::StatusOr<Extents> Resolve(const PartHeader& header, const Words& list,
                                  const Scope& scope = {kEndpoint}) const {
    Words words;
    Append(words, header, list);
    return space.Resolve(words, scope);
  }

  AddressSpace space;
};

constexpr PartHeader kWholeCache{
    .kind = PartKind::kBlocks, .cache = kCacheId, .tensor_count = kTensors, .length = kBlockBytes};
constexpr PartHeader kRanges{.kind = PartKind::kRanges};

TEST_CASE_METHOD(Fixture, "Any slice of any selection names the right bytes") {
  const int seed = GENERATE(range(0, 200));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const auto up_to = [&random](uint64_t most) { return random() % (most + 1); };

  Words words;
  Addresses expected;
  const auto expect = [&expected](uint64_t address, uint64_t length) {
    for (uint64_t byte = 0; byte < length; ++byte) expected.push_back(address + byte);
  };
  for (uint64_t parts = up_to(4); parts > 0; --parts) {
    Words list;
    if (up_to(1) == 0) {
      for (uint64_t count = up_to(6); count > 0; --count) {
        const uint64_t offset = up_to(kTensorBytes);
        list.insert(list.end(),
                    {TensorAddress(up_to(kTensors - 1)) + offset, up_to(kTensorBytes - offset)});
        expect(list[list.size() - 2], list.back());
      }
      Append(words, kRanges, list);
      continue;
    }
    PartHeader header = kWholeCache;
    header.first_tensor = up_to(kTensors);
    header.tensor_count = up_to(kTensors - header.first_tensor);
    header.stride = 1 + up_to(2 * kBlockBytes);
    header.length = up_to(1) == 0 ? header.stride : up_to(header.stride);
    header.offset = up_to(header.stride - header.length);
    for (uint64_t count = up_to(6); count > 0; --count) {
      list.push_back(up_to(kTensorBytes / header.stride - 1));
    }
    for (uint64_t tensor = 0; tensor < header.tensor_count; ++tensor) {
      for (const uint64_t block : list) {
        expect(TensorAddress(header.first_tensor + tensor) + block * header.stride + header.offset,
               header.length);
      }
    }
    Append(words, header, list);
  }

  const Extents extents = Unwrap(space.Resolve(words, {kEndpoint}));
  REQUIRE(extents.size() == expected.size());
  Addresses sliced;
  while (sliced.size() < extents.size()) {
    driver::Spans spans;
    const uint64_t from = sliced.size();
    const uint64_t taken =
        extents.Slice(from, 1 + up_to(extents.size() - from - 1), 1 + up_to(3), spans);
    for (const iovec& span : spans) {
      for (size_t byte = 0; byte < span.iov_len; ++byte) {
        sliced.push_back(reinterpret_cast<uintptr_t>(span.iov_base) + byte);
      }
    }
    REQUIRE(taken > 0);
    REQUIRE(sliced.size() == from + taken);
  }
  CHECK(sliced == expected);
}

TEST_CASE("Rows of padded blocks name the right bytes, and never the gaps") {
  const int seed = GENERATE(range(0, 300));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const auto up_to = [&random](uint64_t most) { return random() % (most + 1); };
  constexpr uint64_t kBytes = 24;
  const uint64_t pitch = kBytes + up_to(1) * up_to(9);
  AddressSpace space;
  REQUIRE_OK(space.Add({PrivateRegion(1, 1000, 3 * pitch + kBytes)},
                       {{{kEndpoint, kCacheId}, {1}, 4, kBytes, "", pitch}}));

  PartHeader header{.kind = PartKind::kBlocks,
                    .cache = kCacheId,
                    .tensor_count = 1,
                    .offset = up_to(4),
                    .length = 1 + up_to(2)};
  for (ipc::Rows& rows : header.rows) rows = {1 + up_to(3), up_to(7)};
  const Words list = {up_to(3), up_to(3), up_to(3)};
  Addresses expected;
  bool fits = true;
  for (const uint64_t block : list) {
    for (uint64_t piece = 0; piece < header.rows[0].count * header.rows[1].count; ++piece) {
      const uint64_t start = header.offset + piece / header.rows[1].count * header.rows[0].stride +
                             piece % header.rows[1].count * header.rows[1].stride;
      fits &= start + header.length <= kBytes;
      for (uint64_t byte = 0; byte < header.length; ++byte) {
        expected.push_back(1000 + block * pitch + start + byte);
      }
    }
  }

  Words words;
  Append(words, header, list);
  const absl::StatusOr<Extents> extents = space.Resolve(words, {kEndpoint});
  REQUIRE(extents.ok() == fits);
  if (!fits) return;
  Addresses sliced;
  while (sliced.size() < extents->size()) {
    driver::Spans spans;
    extents->Slice(sliced.size(), 1 + up_to(extents->size() - sliced.size() - 1), 1 + up_to(3),
                   spans);
    for (const iovec& span : spans) {
      for (size_t byte = 0; byte < span.iov_len; ++byte) {
        sliced.push_back(reinterpret_cast<uintptr_t>(span.iov_base) + byte);
      }
    }
  }
  CHECK(sliced == expected);
}

TEST_CASE_METHOD(Fixture, "Rows that touch become one piece, and rows that overflow are refused") {
  PartHeader header = kWholeCache;
  header.length = 2;
  header.rows = {{{2, 4}, {2, 2}}};
  CHECK(Unwrap(Resolve(header, {1, 2})).pieces() == kTensors);
  header.rows = {{{uint64_t{1} << 32, 0}, {uint64_t{1} << 32, 0}}};
  CHECK(absl::IsOutOfRange(Resolve(header, {1}).status()));
  header.rows = {{{3, uint64_t{1} << 63}}};
  CHECK(absl::IsOutOfRange(Resolve(header, {1}).status()));
}

TEST_CASE_METHOD(Fixture, "Neighbouring blocks become one piece") {
  CHECK(Unwrap(Resolve(kWholeCache, {1, 2, 3, 5, 0})).pieces() == 3 * kTensors);
}

TEST_CASE_METHOD(Fixture, "A selection that reaches outside its memory is refused") {
  const auto refusal = [this](auto change, const Words& list) {
    PartHeader header = kWholeCache;
    change(header);
    return Resolve(header, list).status().code();
  };
  using enum absl::StatusCode;
  CHECK(refusal([](PartHeader&) {}, {kBlocks}) == kOutOfRange);
  CHECK(refusal([](PartHeader&) {}, {UINT64_MAX / kBlockBytes + 1}) == kOutOfRange);
  CHECK(refusal([](PartHeader& part) { part.cache = 8; }, {0}) == kNotFound);
  CHECK(refusal([](PartHeader& part) { part.first_tensor = UINT32_MAX; }, {0}) == kOutOfRange);
  CHECK(refusal([](PartHeader& part) { part.offset = 1; }, {0}) == kOutOfRange);
  CHECK(refusal([](PartHeader& part) { part.offset = UINT64_MAX; }, {0}) == kOutOfRange);
  CHECK(refusal([](PartHeader& part) { part.stride = kTensorBytes + 1; }, {0}) == kOutOfRange);

  CHECK(absl::IsOutOfRange(Resolve(kRanges, {TensorAddress(0) - 1, 1}).status()));
  CHECK(absl::IsOutOfRange(Resolve(kRanges, {TensorAddress(0), kTensorBytes + 1}).status()));
  CHECK(absl::IsOutOfRange(Resolve(kRanges, {TensorAddress(0) + 1, UINT64_MAX}).status()));
}

TEST_CASE_METHOD(Fixture, "Another endpoint's memory, and newer memory, are out of reach") {
  const Words range = {TensorAddress(2), 1};
  CHECK_OK(Resolve(kRanges, range, {kEndpoint, 3}).status());
  CHECK_FALSE(Resolve(kRanges, range, {kEndpoint, 2}).ok());
  CHECK_FALSE(Resolve(kRanges, range, {kEndpoint + 1}).ok());
  CHECK_FALSE(Resolve(kWholeCache, {0}, {kEndpoint, kTensors - 1}).ok());
  CHECK_FALSE(Resolve(kWholeCache, {0}, {kEndpoint + 1}).ok());
}

TEST_CASE_METHOD(Fixture, "A range is found in a region that others overlap") {
  REQUIRE_OK(space.Add({PrivateRegion(9, 0, 5000)}, {}));
  CHECK_OK(Resolve(kRanges, {TensorAddress(3) + 1, 2 * kTensorBytes}).status());
}

TEST_CASE_METHOD(Fixture, "A cache is of no use once its region's id names less memory") {
  space.Remove({1}, {}, nullptr);
  REQUIRE_OK(space.Add({PrivateRegion(1, 0, 1)}, {}));
  CHECK(absl::IsNotFound(Resolve(kWholeCache, {kBlocks - 1}).status()));
}

TEST_CASE_METHOD(Fixture, "A refused registration adds nothing") {
  CHECK_FALSE(space.Add({PrivateRegion(20, 0, 8), PrivateRegion(1, 8, 8)}, {}).ok());
  CHECK_FALSE(space.Add({PrivateRegion(20, 0, 8)}, {{{kEndpoint, 8}, {20}, 3, 3}}).ok());
  CHECK(space.region_count() == kTensors);
  CHECK(space.cache_count() == 1);
  CHECK_OK(Resolve(kWholeCache, {0}).status());
}

TEST_CASE_METHOD(Fixture, "A fence lasts as long as any selection holds the memory") {
  std::optional<Extents> held = Unwrap(Resolve(kWholeCache, {0}));
  Fence fence = std::make_shared<int>();
  const std::weak_ptr<void> watched = fence;
  space.Remove({2}, {}, std::exchange(fence, nullptr));

  CHECK(absl::IsCancelled(held->CheckHeld()));
  CHECK_FALSE(watched.expired());
  held.reset();
  CHECK(watched.expired());
}

}  // namespace
}  // namespace npulink::daemon
