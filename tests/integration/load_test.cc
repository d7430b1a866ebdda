// Long runs leave nothing behind, and a queue that is full delays its sender or says to retry.

#include <future>

#include "npulink/stream.h"
#include "proto/ipc/ring.h"
#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

TEST_CASE("Descriptors, threads and memory stay flat through many transfers and link cycles") {
  const Lane lane = GENERATE(from_range(kLanes));
  CAPTURE(lane);
  Pair pair(lane);
  const Buffer from(pair.far, Memory::kShared, 512);
  const Buffer to(pair.near, Memory::kShared, 512);
  const auto work = [&](int transfers, int cycles) {
    for (int round = 0; round < transfers; ++round) {
      from.Fill(static_cast<uint8_t>(round));
      if (!pair.Pull(from, to).ok() || !to.IsAll(static_cast<uint8_t>(round))) FAIL(round);
    }
    for (int round = 0; round < cycles; ++round) {
      const LinkTarget far{kFar, pair.far_name};
      const UnlinkMode mode = round % 2 == 0 ? UnlinkMode::kBothEnds : UnlinkMode::kForce;
      REQUIRE_OK(pair.near.endpoint->Unlink({far}, mode, kPatience)[0]);
      REQUIRE_OK(pair.near.endpoint->Link({far}, kPatience)[0]);
    }
  };
  work(1000, 200);

  struct Before {
    pid_t pid;
    // A port is a descriptor too.
    int descriptors = ResourcesOf(pid).descriptors;
    int threads = ThreadsOf(pid);
    int64_t memory = MemoryOf(pid, "RssAnon");
  };
  const std::array all = {Before{pair.cluster[0].pid()}, Before{pair.cluster[pair.far_node].pid()},
                          Before{getpid()}};
  work(Scaled(30'000, 100'000), Scaled(1500, 5000));
  for (const Before& before : all) {
    CAPTURE(&before - all.data());
    CHECK(ResourcesOf(before.pid).descriptors <= before.descriptors);
    // gRPC keeps a few spare ones.
    CHECK(ThreadsOf(before.pid) <= before.threads + 2);
    // AddressSanitizer holds on to what was freed.
    if (!kSanitized) CHECK(MemoryOf(before.pid, "RssAnon") - before.memory < 1 << 20);
  }
}

TEST_CASE("After a long pause, a batch of ten times the queue or of 200,000 pieces completes") {
  constexpr uint64_t kTasks = 10 * ipc::kTickets;
  constexpr uint64_t kPieces = 200'000;
  const int far_node = GENERATE(0, 1);
  CAPTURE(far_node);
  Cluster cluster({.patient = false});
  const std::string name = Cluster::Ip(far_node) + ":26000";
  Party near(cluster[0], {.cluster_id = kNear});
  Party far(cluster[far_node], {.cluster_id = kFar, .name = name});
  const Buffer from(far, Memory::kShared, 8 * kTasks);
  const Buffer to(near, Memory::kShared, 8 * kTasks);
  from.Scramble(1);
  REQUIRE_OK(near.endpoint->LinkTo(name, kPatience).status());
  const Stream stream = Unwrap(Context::Create(near.session, 0)).default_stream();
  // Longer than a peer may be silent.
  std::this_thread::sleep_for(Scaled(4s, 40s));

  for (uint64_t task = 0; task < kTasks; ++task) {
    const absl::Status queued = stream.Pull({*near.endpoint, kFar}, Only(from.At(8 * task, 8)),
                                            Only(to.At(8 * task, 8)), {.overlap = true});
    if (!queued.ok()) FAIL(queued);
  }
  REQUIRE_OK(stream.Synchronize(2 * kLong));
  CHECK(to.Holds(from.Contents()));

  to.Fill(kCanary);
  std::vector<Range> sources;
  std::vector<Range> destinations;
  std::vector<uint8_t> expected = to.Contents();
  for (uint64_t piece = 0; piece < kPieces; ++piece) {
    const uint64_t place = 13 * (kPieces - 1 - piece);
    sources.push_back(from.At(13 * piece, 7));
    destinations.push_back(to.At(place, 7));
    std::memcpy(&expected[place], from.data() + 13 * piece, 7);
  }
  REQUIRE_OK(near.endpoint->Pull(kFar, absl::MakeConstSpan(sources),
                                 absl::MakeConstSpan(destinations), kLong));
  CHECK(to.Holds(expected));
}

TEST_CASE("A full queue delays its sender, and one that cannot wait is told to retry") {
  constexpr uint64_t kTasks = ipc::kTickets + 100;
  Pair pair(Lane::kTcp);
  const Buffer from(pair.far, Memory::kShared, kTasks);
  const Buffer to(pair.near, Memory::kShared, kTasks);
  from.Scramble(1);
  const auto start = [&](uint64_t byte, milliseconds timeout) {
    return pair.near.endpoint->StartPull(kFar, Only(from.At(byte, 1)), Only(to.At(byte, 1)),
                                         {timeout});
  };

  pair.cluster[1].Freeze();
  auto sender = std::async(std::launch::async, [&] {
    std::vector<Operation> started;
    while (started.size() < kTasks) {
      const absl::StatusOr<Operation> next = start(started.size(), 2 * kLong);
      if (!next.ok()) return next.status();
      started.push_back(*next);
    }
    absl::Status all;
    for (const Operation& pull : started) all.Update(pull.Wait());
    return all;
  });
  absl::Status refusal;
  CHECK(Eventually([&] { return !(refusal = start(0, 50ms).status()).ok(); }, kLong));
  CHECK(refusal.code() == Code::kResourceExhausted);
  CHECK_THAT(refusal.ToString(), Contains("try again"));
  CHECK(sender.wait_for(0s) == std::future_status::timeout);

  pair.cluster[1].Thaw();
  CHECK_OK(sender.get());
  CHECK(to.Holds(from.Contents()));
}

}  // namespace
}  // namespace npulink::test
