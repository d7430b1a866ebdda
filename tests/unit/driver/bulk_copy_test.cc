#include "proto/base/bulk_copy.h"

#include <cstring>
#include <random>
#include <vector>

#include "tests/support/testing.h"

namespace npulink::base {
namespace {

TEST_CASE("A bulk copy does what memmove does, at any alignment and overlap") {
  const auto destination =
      GENERATE(BulkCopy::Destination::kCached, BulkCopy::Destination::kStreamed);
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<uint8_t> memory(8192);
  for (int round = 0; round < 1000; ++round) {
    for (uint8_t& byte : memory) byte = random();
    std::vector<uint8_t> expected = memory;
    const size_t bytes = random() % 2048;
    const size_t from = random() % (memory.size() - bytes);
    const size_t to = random() % (memory.size() - bytes);
    std::memmove(&expected[to], &expected[from], bytes);
    BulkCopy{destination}(&memory[to], &memory[from], bytes);
    CAPTURE(bytes, from, to);
    REQUIRE((memory == expected));
  }
}

}  // namespace
}  // namespace npulink::base
