// A library and a daemon that state the same protocol must mean the same bytes of their ring.

#include <cstddef>
#include <vector>

#include "proto/ipc/ring.h"
#include "proto/ipc/selection.h"
#include "tests/support/testing.h"

namespace npulink::ipc {
namespace {

using Numbers = std::vector<size_t>;

// If this fails, raise kClientProtocolVersion as well as the numbers here.
TEST_CASE("The ring has the layout of its protocol version") {
  REQUIRE(kClientProtocolVersion == 2);
  using Ring = SessionRing;
  CHECK(Numbers{offsetof(Ring, tasks_submitted), offsetof(Ring, tasks_taken),
                offsetof(Ring, daemon_polling), offsetof(Ring, completions_posted),
                offsetof(Ring, completed), offsetof(Ring, notices), offsetof(Ring, notices_wanted),
                offsetof(Ring, orders_posted), offsetof(Ring, order_sleepers),
                offsetof(Ring, orders_served), offsetof(Ring, journal_slots_used)} ==
        Numbers{0, 64, 128, 192, 256, 384, 512, 576, 640, 704, 768});
  CHECK(Numbers{offsetof(Ring, tasks), offsetof(Ring, tickets), offsetof(Ring, completions),
                offsetof(Ring, error_texts), offsetof(Ring, arena), offsetof(Ring, order_queue),
                offsetof(Ring, orders), offsetof(Ring, journal), offsetof(Ring, consumed_labels),
                offsetof(Ring, modes), offsetof(Ring, notes), offsetof(Ring, slots),
                sizeof(Ring)} == Numbers{832, 4195136, 4326208, 5374784, 22152000, 89260864,
                                         89261888, 93462336, 104472384, 104996680, 105389904,
                                         174065664, 243269632});
  CHECK(Numbers{offsetof(Task, flags), offsetof(Task, detail), offsetof(Task, ticket),
                offsetof(Task, stream), offsetof(Task, timeout_ms), offsetof(Task, newest_region),
                offsetof(Task, transfer.signal), offsetof(Task, transfer.target),
                offsetof(Task, transfer.source), offsetof(Task, transfer.destination),
                sizeof(Task)} == Numbers{1, 2, 4, 8, 12, 16, 28, 32, 48, 56, 64});
  CHECK(Numbers{offsetof(PartHeader, list_words), offsetof(PartHeader, cache),
                offsetof(PartHeader, first_tensor), offsetof(PartHeader, offset),
                offsetof(PartHeader, stride), offsetof(PartHeader, rows),
                sizeof(PartHeader)} == Numbers{8, 16, 24, 32, 48, 56, 88});
  CHECK(Numbers{sizeof(Completion), sizeof(StagingOrder), sizeof(LinkRecord),
                static_cast<size_t>(TaskKind::kHostFunction), static_cast<size_t>(TaskKind::kClaim),
                Task::kChained} == Numbers{16, 16408, 168, 18, 23, 16});
}

}  // namespace
}  // namespace npulink::ipc
