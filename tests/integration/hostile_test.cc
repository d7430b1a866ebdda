// A client that breaks the rules hurts only itself.

#include <fcntl.h>
#include <sys/mman.h>

#include <future>

#include "tests/integration/http2_frames.h"
#include "tests/integration/raw_session.h"
#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

// A raw session on the far node, to which the near party has a link. Around it, the pair keeps
// pulling into private memory, which takes every thread that the daemons have.
class Rogue {
 public:
  static constexpr uint64_t kCluster = 66;
  static constexpr uint64_t kBytes = 4 << 20;
  static constexpr Range kShared{uint64_t{1} << 30, kBytes};
  static constexpr Range kPrivate{uint64_t{2} << 30, kBytes};

  Rogue() {
    v1::OpenEndpointRequest open;
    open.set_endpoint(1);
    open.set_cluster_id(kCluster);
    open.set_name(Cluster::Ip(pair.far_node) + ":26066");
    REQUIRE_OK(raw.Call<v1::OpenEndpointResponse>(open));
    v1::RegisterRequest request = Offer(1, memory.get());
    for (const Range& range : {kShared, kPrivate}) {
      v1::Region& region = *request.add_regions();
      region.set_id(request.regions_size());
      region.set_endpoint(1);
      region.set_address(range.address);
      region.set_length(range.length);
      region.set_segment(range.address == kShared.address ? 1 : 0);
    }
    REQUIRE_OK(raw.Call<v1::RegisterResponse>(request));
    REQUIRE_OK(pair.near.endpoint->LinkTo(open.name(), kPatience).status());
    from_.Scramble(1);
  }

  v1::RegisterRequest Offer(uint64_t id, int file) const {
    REQUIRE_OK(ipc::SendParcel(raw.descriptors.get(), id, {file}));
    v1::RegisterRequest request;
    v1::Segment& segment = *request.add_segments();
    segment.set_id(id);
    segment.set_size(kBytes);
    return request;
  }

  ipc::SessionRing& ring() const { return *reinterpret_cast<ipc::SessionRing*>(ring_.data()); }
  void Ring() const { eventfd_write(raw.doorbell.get(), 1); }
  void CheckOthers() { REQUIRE(Pulls(pair.near, kFar, from_, to_)); }

  absl::Status PullFromIt(Range range, milliseconds timeout) const {
    return pair.near.endpoint->Pull(kCluster, Only(range), Only(loot_.All()), timeout);
  }

  Pair pair{GENERATE(from_range(kLanes))};
  const Daemon& daemon = pair.cluster[pair.far_node];
  const RawSession raw{daemon};
  const base::UniqueFd memory = Unwrap(base::CreateSealedMemory("rogue", kBytes));

 private:
  const base::Mapping ring_ =
      Unwrap(base::Mapping::OfSealedMemory(raw.ring.get(), sizeof(ipc::SessionRing)));
  const Buffer from_{pair.far, Memory::kPrivate, 1 << 20};
  const Buffer to_{pair.near, Memory::kPrivate, 1 << 20};
  const Buffer loot_{pair.near, Memory::kPrivate, kBytes};
};

TEST_CASE("A client that scribbles on its ring hurts only itself") {
  Rogue rogue;
  ipc::SessionRing& ring = rogue.ring();
  std::mt19937_64 random(1);
  // Mostly small numbers, which get past the first checks.
  const auto scribble = [&](void* start, size_t bytes) {
    for (uint8_t& byte : absl::MakeSpan(static_cast<uint8_t*>(start), bytes)) {
      byte = random() % 4 != 0 ? 0 : random() % (random() % 8 == 0 ? 256 : 24);
    }
  };
  for (int round = 0; round < 20; ++round) {
    CAPTURE(round);
    scribble(ring.tasks.data(), 4096 * sizeof(ipc::Task));
    scribble(ring.arena.data(), 64 << 10);
    scribble(ring.orders.data(), 64 << 10);
    scribble(ring.journal.data(), 4096);
    for (auto& ticket : ring.tickets) ticket = ipc::TicketState::kQueued;
    scribble(&ring, offsetof(ipc::SessionRing, tasks));
    // So that the daemon has billions of tasks to take, all the while.
    ring.tasks_submitted.store(static_cast<uint32_t>(random()));
    rogue.Ring();
    rogue.PullFromIt(round % 2 == 0 ? Rogue::kPrivate : Rogue::kShared, 20ms).IgnoreError();
    rogue.CheckOthers();
  }
}

TEST_CASE("A client that shrinks or punches holes in its memory hurts only itself") {
  Rogue rogue;
  for (const int file : {rogue.memory.get(), rogue.raw.ring.get()}) CHECK(ftruncate(file, 0) != 0);
  const base::UniqueFd unsealed(memfd_create("unsealed", MFD_CLOEXEC));
  REQUIRE(ftruncate(unsealed.get(), Rogue::kBytes) == 0);
  CHECK_THAT(rogue.raw.Call<v1::RegisterResponse>(rogue.Offer(2, unsealed.get())).ToString(),
             Contains("sealed against shrinking"));

  std::atomic<bool> done = false;
  auto puncher = std::async(std::launch::async, [&] {
    constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    int failures = 0;
    for (; !done; std::this_thread::sleep_for(200us)) {
      failures -= fallocate(rogue.memory.get(), kPunch, 0, Rogue::kBytes);
      failures -= fallocate(rogue.raw.ring.get(), kPunch, 0, sizeof(ipc::SessionRing));
    }
    return failures;
  });
  const std::shared_ptr<void> stop(nullptr, [&done](void*) { done = true; });
  for (int round = 0; round < 20; ++round) {
    REQUIRE_OK(rogue.PullFromIt(Rogue::kShared, kPatience));
    rogue.CheckOthers();
  }
  done = true;
  CHECK(puncher.get() == 0);
}

TEST_CASE("A client that stops serving its staging ring holds up only pulls of its own memory") {
  Rogue rogue;
  auto stalled =
      std::async(std::launch::async, [&] { return rogue.PullFromIt(Rogue::kPrivate, 2 * kLong); });
  REQUIRE(Eventually([&] { return rogue.ring().orders_posted.load() != 0; }));
  for (int round = 0; round < 20; ++round) rogue.CheckOthers();
  CHECK(stalled.wait_for(0s) == std::future_status::timeout);
  CHECK_OK(rogue.pair.near.endpoint->Unlink({{Rogue::kCluster}}, UnlinkMode::kForce, kPatience)[0]);
  CHECK(stalled.get().code() == Code::kCancelled);
}

TEST_CASE("A client that never reads its replies hurts only itself") {
  Rogue rogue;
  const base::UniqueFd connection = Unwrap(ipc::ConnectUnix(rogue.daemon.socket(), SOCK_STREAM));
  std::string unsent = Http2Preface();
  uint32_t stream = 1;
  int refusals = 0;
  // The daemon may hang up, or stop reading.
  const auto is_cut_off = [&] {
    for (; unsent.size() < 16 << 10; stream += 2) unsent += StatusCall(stream);
    const ssize_t sent = send(connection.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
    unsent.erase(0, std::max<ssize_t>(sent, 0));
    refusals = sent < 0 ? refusals + 1 : 0;
    return refusals > 25;
  };
  ipc::SessionRing& ring = rogue.ring();
  for (int round = 0; round < 60; ++round) {
    is_cut_off();
    // And more completions than its ring holds.
    for (uint32_t ticket = 0; ticket < 2048; ++ticket) {
      ring.tasks[ring.tasks_submitted.load() % ipc::kTaskRingSize] = {ipc::TaskKind::kFill, 0, 0,
                                                                      ticket};
      ring.tasks_submitted.fetch_add(1);
    }
    rogue.Ring();
    rogue.CheckOthers();
    CHECK(rogue.daemon.Status().sessions_size() > 1);
  }
  CHECK(Eventually([&] { return ring.completions_posted.load() > ipc::kCompletionRingSize; }));
  // Or the replies would take more and more of its memory.
  CHECK(Eventually(is_cut_off));
}

}  // namespace
}  // namespace npulink::test
