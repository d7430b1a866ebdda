// The native API when memory is taken from under a transfer, or the caller's own daemon fails.

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/integration/native_pair.h"

namespace npulink::test {
namespace {

using Catch::Contains;
using std::chrono::milliseconds;

constexpr size_t kBytes = 1 << 20;
// Long enough to freeze a daemon in, on a loaded machine.
constexpr milliseconds kStallTimeout{2000};

bool IsAsleep(pid_t thread) {
  std::string stat;
  std::getline(std::ifstream(absl::StrCat("/proc/self/task/", thread, "/stat")), stat);
  return stat.find(") S ") != std::string::npos;
}

// Freezes the far daemon, and returns a pull that the near one has claimed.
std::future<absl::Status> StalledPull(Pair& pair, const Buffer& from, const Buffer& to,
                                      milliseconds timeout) {
  const Buffer probe(pair.near, Memory::kShared, 2);
  pair.cluster[1].Freeze();
  std::atomic<pid_t> thread = 0;
  auto pull = std::async(std::launch::async, [&pair, &thread, from, to, timeout] {
    thread = gettid();
    return pair.Pull(from, to, timeout);
  });
  REQUIRE(Eventually([&] { return thread != 0 && IsAsleep(thread); }));
  // Tasks are claimed in order.
  REQUIRE_OK(pair.near.endpoint->Copy(Only(probe.At(0, 1)), Only(probe.At(1, 1)), kPatience));
  return pull;
}

// Whatever was under way on the link has arrived by the time a later pull has.
void Flush(Pair& pair) {
  const Buffer source(pair.far, Memory::kShared, kBytes);
  const Buffer destination(pair.near, Memory::kPrivate, kBytes);
  source.Scramble(3);
  REQUIRE_OK(pair.Pull(source, destination));
  REQUIRE(destination.Holds(source.Contents()));
}

TEST_CASE("Once memory is unregistered under running pulls, it is neither written nor reported") {
  const Lane lane = GENERATE(from_range(kLanes));
  Pair pair(lane);
  for (int round = 0; round < (OverRoce() ? 8 : 16); ++round) {
    CAPTURE(lane, round);
    const Buffer source(pair.far, static_cast<Memory>(round % 2), 4 * kBytes);
    const Buffer destination(pair.near, static_cast<Memory>(round / 2 % 2), 4 * kBytes);
    const bool take_source = round / 4 % 2 == 0;
    source.Fill(1);
    std::atomic<int> completed = 0;
    auto pulls = std::async(std::launch::async, [&] {
      absl::Status status;
      while ((status = pair.Pull(source, destination)).ok()) {
        if (take_source && !destination.IsAll(1)) return absl::InternalError("wrong bytes");
        ++completed;
      }
      return status;
    });
    CHECK(Eventually([&] { return completed > 0; }));

    const Buffer& taken = take_source ? source : destination;
    CHECK_OK((take_source ? pair.far : pair.near).endpoint->UnregisterRegion(taken.region()));
    taken.Fill(2);
    const absl::Status ended = pulls.get();
    INFO(ended);
    CHECK((absl::IsCancelled(ended) || absl::IsOutOfRange(ended)));
    Flush(pair);
    CHECK(taken.IsAll(2));
  }
}

TEST_CASE("Freeing its destination cancels a stalled pull, which never reaches the next owner") {
  Pair pair(Lane::kTcp);
  const Buffer source(pair.far, Memory::kShared, kBytes);
  const Buffer destination(pair.near, Memory::kShared, kBytes);
  source.Fill(1);
  auto pull = StalledPull(pair, source, destination, kPatience);

  REQUIRE_OK(pair.near.session.Free(destination.data()));
  CHECK(pull.get().code() == absl::StatusCode::kCancelled);
  const Buffer successor(pair.near, Memory::kShared, kBytes);
  REQUIRE(successor.data() == destination.data());
  pair.cluster[1].Thaw();
  Flush(pair);
  CHECK(successor.IsAll(kCanary));
}

TEST_CASE("A task that a frozen daemon has not claimed is withdrawn, and never runs") {
  Pair pair(Lane::kShm);
  const Buffer source(pair.far, Memory::kShared, kBytes);
  const Buffer destination(pair.near, GENERATE(Memory::kShared, Memory::kPrivate), kBytes);
  source.Fill(1);
  pair.cluster[0].Freeze();
  const absl::Status pulled = pair.Pull(source, destination, milliseconds(50));
  const absl::Status linked = pair.near.endpoint->Link({{3, "127.0.0.1:1"}}, milliseconds(50))[0];
  pair.cluster[0].Thaw();

  CHECK(pulled.code() == absl::StatusCode::kDeadlineExceeded);
  CHECK(linked.code() == absl::StatusCode::kDeadlineExceeded);
  CHECK_THAT(std::string(linked.message()), Contains(pair.cluster[0].socket()));
  Flush(pair);
  CHECK(destination.IsAll(kCanary));
  REQUIRE_OK(pair.Pull(source, destination));
  CHECK(destination.IsAll(1));
}

TEST_CASE("A daemon frozen in mid-task leaves the memory unfenced until it runs again") {
  Pair pair(Lane::kTcp);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const Buffer source(pair.far, Memory::kShared, kBytes);
  const Buffer destination(pair.near, memory, kBytes);
  const Buffer bystander(pair.near, memory, kBytes);
  source.Fill(1);
  auto pull = StalledPull(pair, source, destination, kStallTimeout);
  pair.cluster[0].Freeze();
  pair.cluster[1].Thaw();

  const absl::Status unfenced = pull.get();
  CHECK(unfenced.code() == absl::StatusCode::kDataLoss);
  CHECK_THAT(std::string(unfenced.message()), Contains("unfenced"));
  CHECK(pair.Pull(source, destination, milliseconds(20)).code() == absl::StatusCode::kDataLoss);
  CHECK(pair.Pull(source, bystander, milliseconds(20)).code() ==
        absl::StatusCode::kDeadlineExceeded);

  pair.cluster[0].Thaw();
  Flush(pair);
  // The library itself does the writing to private memory, and can always stop.
  if (memory == Memory::kPrivate) CHECK(destination.IsAll(kCanary));
  source.Fill(2);
  REQUIRE_OK(pair.Pull(source, destination));
  CHECK(destination.IsAll(2));
}

TEST_CASE("Memory freed while the daemon is frozen stays mapped until the daemon answers") {
  const Daemon daemon;
  Party party(daemon, {});
  const int mappings = ResourcesOf(getpid()).memfd_mappings;
  const Buffer buffer(party, Memory::kShared, 4 * kBytes);
  daemon.Freeze();
  CHECK(party.session.Free(buffer.data()).code() == absl::StatusCode::kDataLoss);
  CHECK(ResourcesOf(getpid()).memfd_mappings == mappings + 1);

  daemon.Thaw();
  CHECK(Eventually([&] { return ResourcesOf(getpid()).memfd_mappings == mappings; }));
  const Buffer next(party, Memory::kShared, 4 * kBytes);
  CHECK_OK(party.endpoint->Copy(Only(next.At(0, 1)), Only(next.At(1, 1)), kPatience));
}

TEST_CASE("The daemon's death ends a waiting transfer, and is a fence") {
  Pair pair(Lane::kTcp);
  const Buffer source(pair.far, Memory::kShared, kBytes);
  const Buffer destination(pair.near, Memory::kShared, kBytes);
  const Buffer staged(pair.near, Memory::kPrivate, kBytes);
  auto pull = StalledPull(pair, source, destination, 2 * kPatience);
  pair.cluster[0].Kill();
  pair.cluster[1].Thaw();

  REQUIRE(pull.wait_for(kPatience) == std::future_status::ready);
  for (const absl::Status& status :
       {pull.get(), pair.Pull(source, staged), pair.near.session.Allocate(0, 1).status(),
        pair.near.session.Allocate(0, 4 * kBytes).status(),
        pair.near.endpoint->Link({{kFar, pair.far_name}}, kPatience).at(0)}) {
    CHECK(status.code() == absl::StatusCode::kUnavailable);
    CHECK_THAT(std::string(status.message()), Contains(pair.cluster[0].socket()));
  }
  CHECK(destination.IsAll(kCanary));
  CHECK_OK(pair.near.endpoint->UnregisterRegion(staged.region()));
  CHECK_OK(pair.near.session.Free(destination.data()));
}

}  // namespace
}  // namespace npulink::test
