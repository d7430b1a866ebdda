// HCOMM's reductions, against a reference that works on plain integers.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "tests/conformance/hcomm_rank.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

struct NumberFormat {
  HcommDataType type;
  size_t bytes;
  // Both 0 for an integer.
  int fraction_bits;
  int bias;
};

constexpr std::array kNumberFormats = {
    NumberFormat{HCOMM_DATA_TYPE_INT8, 1},          NumberFormat{HCOMM_DATA_TYPE_INT16, 2},
    NumberFormat{HCOMM_DATA_TYPE_INT32, 4},         NumberFormat{HCOMM_DATA_TYPE_FP16, 2, 10, 15},
    NumberFormat{HCOMM_DATA_TYPE_BFP16, 2, 7, 127}, NumberFormat{HCOMM_DATA_TYPE_FP32, 4, 23, 127}};

// Integers over their whole range, so that sums wrap; else those whose sums every format holds.
std::vector<int64_t> Numbers(NumberFormat format, int seed) {
  const int64_t limit = format.bias == 0 ? int64_t{1} << (8 * format.bytes - 1) : 128;
  std::minstd_rand random(seed + 1);
  std::uniform_int_distribution<int64_t> pick(-limit, limit - 1);
  std::vector<int64_t> numbers(kBufferBytes / format.bytes);
  for (int64_t& number : numbers) number = pick(random);
  return numbers;
}

uint64_t BitsOf(NumberFormat format, int64_t number) {
  if (format.bias == 0 || number == 0) return number;
  const uint64_t size = std::abs(number);
  const int exponent = 63 - std::countl_zero(size);
  const uint64_t fraction = (size - (uint64_t{1} << exponent)) << format.fraction_bits >> exponent;
  return (number < 0 ? uint64_t{1} << (8 * format.bytes - 1) : 0) |
         static_cast<uint64_t>(exponent + format.bias) << format.fraction_bits | fraction;
}

std::string Encoded(NumberFormat format, const std::vector<int64_t>& numbers) {
  std::string bytes(numbers.size() * format.bytes, '\0');
  for (size_t i = 0; i < numbers.size(); ++i) {
    const uint64_t bits = BitsOf(format, numbers[i]);
    std::memcpy(&bytes[i * format.bytes], &bits, format.bytes);
  }
  return bytes;
}

// Rank 0's numbers, the first `count` of them combined with those of `source` from `first` on.
std::string Reduced(NumberFormat format, HcommReduceOp operation, int source, size_t first,
                    size_t count) {
  std::vector<int64_t> held = Numbers(format, 0);
  const std::vector<int64_t> given = Numbers(format, source);
  for (size_t i = 0; i < count; ++i) {
    const int64_t a = held[i];
    const int64_t b = given[first + i];
    held[i] = operation == HCOMM_REDUCE_SUM   ? a + b
              : operation == HCOMM_REDUCE_MAX ? std::max(a, b)
                                              : std::min(a, b);
  }
  return Encoded(format, held);
}

HcommResult LoadNumbers(NumberFormat format) {
  Encoded(format, Numbers(format, me.rank)).copy(me.buffer, kBufferBytes);
  return 0;
}

TEST_CASE("Every reduction agrees with the reference, locally and over a channel") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined, kQueuedRoce);
  Party& p = ranks.p;
  Party& d = ranks.d;
  for (const NumberFormat format : kNumberFormats) {
    REQUIRE(IN(d, LoadNumbers(format)) == 0);
    const size_t count = kBufferBytes / format.bytes - 3;
    const size_t half = count / 2;
    for (const HcommReduceOp op : {HCOMM_REDUCE_SUM, HCOMM_REDUCE_MAX, HCOMM_REDUCE_MIN}) {
      CAPTURE(format.type, op);
      const std::string expected = Reduced(format, op, 1, 1, count);

      REQUIRE(IN(p, LoadNumbers(format)) == 0);
      CHECK(IN(d, HcommWriteReduceOnThread(me.thread, me.channel, me.remote,
                                           me.buffer + format.bytes, count, format.type, op)) == 0);
      CHECK(IN(d, me.Synchronize()) == 0);
      CHECK((BufferOf(p) == expected));

      REQUIRE(IN(p, LoadNumbers(format)) == 0);
      CHECK(IN(p, HcommReadReduceOnThread(me.thread, me.channel, me.buffer,
                                          me.remote + format.bytes, count, format.type, op)) == 0);
      CHECK(IN(p, me.Synchronize()) == 0);
      CHECK((BufferOf(p) == expected));

      REQUIRE(IN(p, LoadNumbers(format)) == 0);
      CHECK(IN(p, HcommLocalReduceOnThread(me.thread, me.buffer, me.buffer + half * format.bytes,
                                           half, format.type, op)) == 0);
      CHECK(IN(p, me.Synchronize()) == 0);
      CHECK((BufferOf(p) == Reduced(format, op, 0, half, half)));
    }
  }
}

TEST_CASE("Other reductions are refused, and change nothing") {
  Ranks ranks({Topology::kOneDaemon, Memory::kMalloc}, Ranks::kJoined, kQueuedRoce);
  Party& p = ranks.p;
  const auto reduce = [&](uint64_t count, HcommDataType type, HcommReduceOp op) {
    CHECK(IN(p, HcommLocalReduceOnThread(me.thread, me.buffer, me.buffer + 64, count, type, op)) ==
          1);
    return IN(
        p, HcommWriteReduceOnThread(me.thread, me.channel, me.remote, me.buffer, count, type, op));
  };
  CHECK(reduce(4, HCOMM_DATA_TYPE_FP32, HCOMM_REDUCE_PROD) == Error{1, "reduceOp 1"});
  CHECK(reduce(4, HCOMM_DATA_TYPE_FP64, HCOMM_REDUCE_SUM) == Error{1, "dataType 10"});
  CHECK(reduce(uint64_t{1} << 62, HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM) == 1);
  // The destination is from malloc, which only its own daemon knows.
  CHECK(IN(p, HcommWriteReduceOnThread(me.thread, me.channel, me.remote, me.buffer, 4,
                                       HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM)) == 0);
  CHECK(IN(p, me.Synchronize()).code != 0);
  CHECK((BufferOf(p) == Pattern(0)));
  CHECK((BufferOf(ranks.d) == Pattern(1)));
}

}  // namespace
}  // namespace npulink::test
