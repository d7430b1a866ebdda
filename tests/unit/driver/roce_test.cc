// What is particular to roce, where the NIC acts alone. Most of it needs the Soft-RoCE guest.

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <future>
#include <optional>
#include <string>

#include "driver/roce/nic.h"
#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

constexpr uint32_t kLentBytes = 256 << 10;

// Changes the reader's side of rail 0 for as long as it lives.
class RailFault {
 public:
  RailFault(const char* cause, const char* cure) : cure_(cure) { REQUIRE(std::system(cause) == 0); }
  ~RailFault() { CHECK(std::system(cure_) == 0); }

 private:
  const char* const cure_;
};

// Runs `action` on a thread that may lock only 1 MiB.
std::string FailureWithLittleLockedMemory(const std::function<absl::Status()>& action) {
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_MEMLOCK, &before) == 0);
  const rlimit low{std::min<rlim_t>(1 << 20, before.rlim_max), before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_MEMLOCK, &low) == 0);
  const absl::Status result =
      std::async(std::launch::async, [&] {
        __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
        std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
        syscall(SYS_capget, &header, sets.data());
        sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
        syscall(SYS_capset, &header, sets.data());
        return action();
      }).get();
  REQUIRE(setrlimit(RLIMIT_MEMLOCK, &before) == 0);
  return std::string(result.message());
}

// Returns when the server has heard of it.
void AskFor(LanePair& lanes, Parcel& parcel) {
  const size_t before = lanes.server().heard().requests.size();
  lanes.reader().List(parcel.destination);
  lanes.reader().With(
      [&](driver::Lane& lane) { lane.Read(parcel.chunk, parcel.destination.Lend(1)); });
  lanes.server().AwaitRequests(before + 1);
}

void ServeFrom(LanePair& lanes, Parcel& parcel) {
  lanes.server().With([&](driver::Lane& lane) { lane.Serve(parcel.chunk, parcel.source.Lend(1)); });
}

TEST_CASE("An address without RDMA is refused with the way out") {
  const std::string message(PrepareRoce(kLoopback).message());
  CHECK_THAT(message, Catch::Contains("RDMA device"));
  CHECK_THAT(message, Catch::Contains("ibverbs-providers") || Catch::Contains("rdma link"));
}

TEST_CASE("On roce, a low locked-memory limit is named with its remedy") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  const auto check_remedy = [](const std::string& message) {
    for (const char* part : {"RDMA", "limit is 1024 KiB", "LimitMEMLOCK=infinity", "ulimit -l"}) {
      CHECK_THAT(message, Catch::Contains(part));
    }
  };
  check_remedy(FailureWithLittleLockedMemory([] { return PrepareRoce(kRoceReaderIp); }));

  const auto nic = driver::roce::Nic::OpenFor(kRoceReaderIp);
  REQUIRE(nic.ok());
  std::vector<std::byte> memory(2 << 20);
  const auto register_it = [&] { return (*nic)->Register(memory.data(), memory.size()).status(); };
  check_remedy(FailureWithLittleLockedMemory(register_it));
  CHECK(register_it().ok());
}

TEST_CASE("On roce, a cancelled read on a cut rail is fenced, and the lane goes down") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  Random random(1);
  Parcel lent(random, {1, 0, kLentBytes}, kLentBytes);
  Parcel marker(random, {2, 0, 1}, 1);
  LanePair lanes("roce", true);
  lanes.server().List(lent.source);
  AskFor(lanes, lent);
  AskFor(lanes, marker);
  {
    // The grant still comes in, and the reads do not get out.
    const RailFault cut("tc qdisc add dev rail0a root netem loss 100%",
                        "tc qdisc del dev rail0a root");
    ServeFrom(lanes, lent);
    ServeFrom(lanes, marker);
    lanes.reader().AwaitArrivals(1);
    lanes.reader().With([&](driver::Lane& lane) { lane.CancelReads(1); });
    REQUIRE(Eventually([&] { return lanes.reader().heard().downs.size() == 1; }));
    REQUIRE(lent.destination.dropped());
  }
  // A queue pair that had survived would have retried by now.
  CHECK(Eventually([&] { return lanes.server().heard().downs.size() == 1; }));
  CHECK(lent.destination.CanariesAreIntact());
  CHECK(lanes.reader().heard().arrivals.size() == 1);
}

// When its packets are dropped, Soft-RoCE may give a read up and report that as a success.
TEST_CASE("On roce, a congested rail delivers whole chunks or none") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  Random random(1);
  size_t arrived = 0;
  for (int lane = 0; lane < 12; ++lane) {
    std::deque<Parcel> parcels;
    LanePair lanes("roce", true);
    const RailFault congested("tc qdisc add dev rail0b root netem delay 5ms limit 24",
                              "tc qdisc del dev rail0b root");
    for (uint64_t id = 0; id < 4; ++id) {
      Parcel& parcel = parcels.emplace_back(random, driver::Chunk{id, 0, 64 << 10}, 1 << 20);
      lanes.server().List(parcel.source);
      AskFor(lanes, parcel);
    }
    for (Parcel& parcel : parcels) ServeFrom(lanes, parcel);
    REQUIRE(Eventually([&] {
      const Heard heard = lanes.reader().heard();
      return heard.arrivals.size() == parcels.size() || !heard.downs.empty();
    }));
    lanes.reader().DestroyLane();
    for (const driver::Chunk& chunk : lanes.reader().heard().arrivals) {
      CHECK(parcels[chunk.transfer].Delivered());
      ++arrived;
    }
  }
  CHECK(arrived > 0);
}

TEST_CASE("On roce, a buffer that may still be read goes to no other transfer") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  Random random(1);
  Parcel staged(random, {1, 0, kLentBytes}, kLentBytes);
  Parcel marker(random, {2, 0, 1}, 1);
  LanePair lanes("roce", true);
  lanes.server().List(staged.source);
  for (Parcel* parcel : {&staged, &marker}) AskFor(lanes, *parcel);
  std::weak_ptr<void> buffer;
  {
    const Stall stall = lanes.reader().StallLoop();
    lanes.server().With([&](driver::Lane& lane) {
      driver::Window window = staged.source.Lend(0, /*lendable=*/false);
      buffer = window.buffer = std::make_shared<int>();
      lane.Serve(staged.chunk, std::move(window));
    });
    ServeFrom(lanes, marker);
    REQUIRE(Eventually([&] { return marker.source.dropped(); }));
    lanes.server().With([](driver::Lane& lane) { lane.CancelServes(1); });
    CHECK(staged.source.dropped());
    CHECK(!buffer.expired());
  }
  CHECK(Eventually([&] { return buffer.expired(); }));
}

TEST_CASE("On roce, freeing the source in mid-read leaves the lane up") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  Random random(1);
  Parcel freed(random, {1, 0, kLentBytes}, kLentBytes);
  Parcel marker(random, {2, 0, 1}, 1);
  Parcel later(random, {3, 0, kLentBytes}, kLentBytes);
  LanePair lanes("roce", true);
  const std::weak_ptr<driver::DeviceMemory> memory = lanes.server().List(freed.source);
  for (Parcel* parcel : {&freed, &marker, &later}) AskFor(lanes, *parcel);
  {
    const Stall stall = lanes.reader().StallLoop();
    ServeFrom(lanes, freed);
    ServeFrom(lanes, marker);
    // So the grant is out.
    REQUIRE(Eventually([&] { return marker.source.dropped(); }));
    CHECK(!freed.source.dropped());
    lanes.server().With([](driver::Lane& lane) { lane.CancelServes(1); });
    CHECK(freed.source.dropped());
    lanes.server().Unlist();
    CHECK(!memory.expired());
  }
  CHECK(Eventually([&] { return memory.expired() && freed.destination.dropped(); }));
  lanes.server().List(later.source);
  ServeFrom(lanes, later);
  const std::vector<driver::Chunk> arrivals = lanes.reader().AwaitArrivals(2);
  CHECK(std::ranges::count(arrivals, 1, &driver::Chunk::transfer) == 0);
  CHECK(later.Delivered());
  CHECK(lanes.reader().heard().downs.empty());
  CHECK(lanes.server().heard().downs.empty());
}

TEST_CASE("On roce, a port that goes down takes its lanes down, and can still be prepared") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  {
    LanePair lanes("roce", true);
    const RailFault down("ip link set rail0a down", "ip link set rail0a up");
    CHECK(Eventually([&] { return lanes.reader().heard().downs.size() == 1; }));
    CHECK(PrepareRoce(kRoceReaderIp).ok());
  }
  CHECK(Eventually([] {
    try {
      const LanePair again("roce", true);
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  }));
}

}  // namespace
}  // namespace npulink::test
