// The order in which tasks start, with a runner whose tasks end when the test says so.

#include <map>
#include <utility>
#include <vector>

#include "daemon/stream/scheduler.h"
#include "tests/support/testing.h"
#include "tests/unit/fake_executor.h"

namespace npulink::daemon {
namespace {

using ipc::TaskKind;
using ipc::Verdict;
using Tickets = std::vector<uint32_t>;

class Simulation : private Scheduler::Runner {
 public:
  Simulation() { REQUIRE_OK(scheduler->CreateContext(1, 0)); }

  void Queue(uint32_t stream, uint32_t ticket, TaskKind kind, uint8_t flags = 0) const {
    scheduler->Enqueue({.kind = kind, .flags = flags, .ticket = ticket, .stream = stream});
  }

  // The tasks that have started since the last call.
  Tickets Started() {
    loop.Advance();
    return std::exchange(started_, {});
  }

  Tickets StartedAfter(uint32_t ticket, const absl::Status& result = absl::OkStatus()) {
    REQUIRE(scheduler->Finish(ticket, result));
    return Started();
  }

  test::FakeExecutor loop;
  std::shared_ptr<Scheduler> scheduler =
      std::make_shared<Scheduler>(loop, static_cast<Runner&>(*this));
  Tickets cancelled;
  std::map<uint32_t, Verdict> verdicts;

 private:
  bool Begin(uint32_t /*ticket*/) override { return true; }
  std::optional<absl::Status> Start(const ipc::Task& task) override {
    started_.push_back(task.ticket);
    return std::nullopt;
  }
  void Cancel(uint32_t ticket, const absl::Status& /*reason*/) override {
    cancelled.push_back(ticket);
  }
  void Report(uint32_t ticket, Verdict verdict, const absl::Status& /*cause*/) override {
    REQUIRE(verdicts.emplace(ticket, verdict).second);
  }

  Tickets started_;
};

TEST_CASE("Copies take the free slots by priority, and other tasks need none") {
  Simulation simulation;
  const auto add = [&](uint32_t id, int priority, TaskKind kind) {
    REQUIRE_OK(simulation.scheduler->CreateStream(id, 1, priority));
    simulation.Queue(id, id, kind);
  };
  for (uint32_t id = 10; id < 16; ++id) add(id, 5, TaskKind::kCopyMemory);
  CHECK(simulation.Started() == Tickets{10, 11, 12, 13});
  add(20, 7, TaskKind::kFill);
  add(21, 0, TaskKind::kFill);
  add(22, 7, TaskKind::kWaitValue);
  simulation.Queue(10, 30, TaskKind::kFill);
  CHECK(simulation.Started() == Tickets{22});
  CHECK(simulation.StartedAfter(10) == Tickets{21});
  CHECK(simulation.StartedAfter(11) == Tickets{14});

  // An abort also gives up the stream's place in the line.
  simulation.scheduler->Abort(15);
  simulation.Queue(15, 31, TaskKind::kHostFunction);
  CHECK(simulation.Started() == Tickets{31});
  CHECK(simulation.StartedAfter(12) == Tickets{30});
  CHECK(simulation.StartedAfter(13) == Tickets{20});
}

TEST_CASE("Only neighbours that both allow it overlap") {
  Simulation simulation;
  simulation.Queue(1, 1, TaskKind::kPull);
  simulation.Queue(1, 2, TaskKind::kPull, ipc::Task::kOverlap);
  simulation.Queue(1, 3, TaskKind::kPush, ipc::Task::kOverlap);
  simulation.Queue(1, 4, TaskKind::kSignal, ipc::Task::kOverlap);
  CHECK(simulation.Started() == Tickets{1});
  CHECK(simulation.StartedAfter(1) == Tickets{2, 3});
  CHECK(simulation.StartedAfter(3).empty());
  CHECK(simulation.StartedAfter(2) == Tickets{4});
}

TEST_CASE("A stop lets a running copy end, cancels waits, and has one cause") {
  Simulation simulation;
  for (const uint32_t id : {2, 3}) REQUIRE_OK(simulation.scheduler->CreateStream(id, 1, 0));
  REQUIRE_OK(simulation.scheduler->SetFailureMode(3, FailureMode::kStop));
  simulation.Queue(1, 1, TaskKind::kPull);
  simulation.Queue(2, 2, TaskKind::kCopyMemory);
  simulation.Queue(3, 3, TaskKind::kWaitSignal);
  simulation.Queue(2, 4, TaskKind::kFill);
  REQUIRE(simulation.Started() == Tickets{1, 2, 3});

  CHECK(simulation.StartedAfter(1, absl::AbortedError("first")).empty());
  CHECK(simulation.cancelled == Tickets{3});
  simulation.Queue(1, 5, TaskKind::kFill);
  CHECK(simulation.StartedAfter(2).empty());
  CHECK(simulation.StartedAfter(3, absl::CancelledError("second")).empty());
  CHECK(simulation.verdicts == std::map<uint32_t, Verdict>{{1, Verdict::kStoppedContext},
                                                           {2, Verdict::kEnded},
                                                           {3, Verdict::kDropped},
                                                           {4, Verdict::kDropped},
                                                           {5, Verdict::kDropped}});
}

TEST_CASE("Streams have a limit, and a context takes its own along") {
  Simulation simulation;
  Scheduler& scheduler = *simulation.scheduler;
  absl::Status status;
  uint32_t id = 1;
  while (status.ok()) status = scheduler.CreateStream(++id, 1, 0);
  CHECK(absl::IsResourceExhausted(status));
  CHECK(id == 16385);
  CHECK(absl::IsAlreadyExists(scheduler.CreateContext(2, 0)));

  simulation.Queue(2, 1, TaskKind::kFill);
  REQUIRE(simulation.Started() == Tickets{1});
  scheduler.Destroy(1);
  CHECK(scheduler.DescribeAll().empty());
  CHECK(simulation.StartedAfter(1, absl::CancelledError("")).empty());
  CHECK(simulation.verdicts.at(1) == Verdict::kDropped);
}

}  // namespace
}  // namespace npulink::daemon
