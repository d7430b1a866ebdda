// The contract of driver/transport.h, held against every transport in the registry.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/guest.h"
#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

using driver::Lane;
using Parcels = std::vector<Parcel*>;

// More bytes than a network holds in flight, so that a stalled end stops the other in mid-frame.
constexpr size_t kFloodBytes = 24 << 20;
constexpr uint64_t kMixedTransfer = 4;

// Those that can run here, or in the guest only roce.
std::vector<std::string> TransportsUnderTest() {
  if (OverRoce()) return {"roce"};
  std::vector<std::string> names = driver::TransportNames();
  if (!WhyNoRoce().empty()) std::erase(names, "roce");
  names.emplace_back(kClearTcp);
  return names;
}

// Each transfer is its own owner.
class Contract {
 protected:
  // Call once in a case, which then runs for each transport and each direction of dialling.
  LanePair& Open() {
    const std::string transport = GENERATE(from_range(TransportsUnderTest()));
    const bool reader_dials = GENERATE(false, true);
    // Who dials makes little difference, and where the memory is from makes much.
    lends_ = transport != "shm" && reader_dials;
    context_.emplace(Catch::MessageBuilder("INFO", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info)
                     << transport << (reader_dials ? ", the reader dials" : ", the server dials")
                     << (lends_ ? ", registered memory" : ""));
    return lanes_.emplace(transport, reader_dials);
  }

  Parcel* NewParcel(uint64_t transfer, size_t length, size_t longest_piece = 100'000) {
    const driver::Chunk chunk{transfer, next_offset_, static_cast<uint32_t>(length)};
    next_offset_ += length;
    Parcel& parcel = parcels_.emplace_back(random_, chunk, longest_piece);
    // Some have registered memory at one end only.
    const bool mixed = transfer == kMixedTransfer;
    if (lends_ && (!mixed || length % 2 == 0)) lanes_->server().List(parcel.source);
    if (lends_ && (!mixed || length % 2 == 1)) lanes_->reader().List(parcel.destination);
    return &parcel;
  }

  Parcels NewFlood(uint64_t transfer) {
    const size_t length = lanes_->reader().max_chunk_bytes();
    // The first fits into what any lane sends ahead of its reader, and is too large to be copied
    // without a worker.
    Parcels flood = {NewParcel(transfer, std::min<size_t>(length, 320 << 10))};
    while (flood.size() <= kFloodBytes / length) flood.push_back(NewParcel(transfer, length));
    return flood;
  }

  // Returns when the server has heard of them.
  void Read(const Parcels& parcels) {
    const size_t before = lanes_->server().heard().requests.size();
    lanes_->reader().With([&](Lane& lane) {
      for (Parcel* parcel : parcels) {
        lane.Read(parcel->chunk, parcel->destination.Lend(parcel->chunk.transfer));
      }
    });
    lanes_->server().AwaitRequests(before + parcels.size());
  }

  void Serve(const Parcels& parcels) {
    lanes_->server().With([&](Lane& lane) {
      for (Parcel* parcel : parcels) {
        lane.Serve(parcel->chunk, parcel->source.Lend(parcel->chunk.transfer, lends_));
      }
    });
  }

  void CancelReads(uint64_t transfer) {
    lanes_->reader().With([&](Lane& lane) { lane.CancelReads(transfer); });
  }

  void CancelServes(uint64_t transfer) {
    lanes_->server().With([&](Lane& lane) { lane.CancelServes(transfer); });
  }

  static bool EventuallyDropped(const Parcels& parcels, Scatter Parcel::*side) {
    return Eventually([&] {
      return std::ranges::all_of(parcels, [&](Parcel* one) { return (one->*side).dropped(); });
    });
  }

  size_t ArrivalsOf(uint64_t transfer) {
    return std::ranges::count(lanes_->reader().heard().arrivals, transfer,
                              &driver::Chunk::transfer);
  }

  void CheckCarriesOn() {
    constexpr uint64_t kFresh = 1'000'000;
    const Parcels parcels = {NewParcel(kFresh, lanes_->reader().max_chunk_bytes())};
    Read(parcels);
    Serve(parcels);
    CHECK(Eventually([&] { return ArrivalsOf(kFresh) == 1; }));
    CHECK(lanes_->reader().heard().downs.empty());
    CHECK(lanes_->server().heard().downs.empty());
  }

  // Ends the lanes. What arrived came once and whole, and no other memory was touched.
  void CheckEveryByte() {
    lanes_->reader().DestroyLane();
    std::multiset<std::string> arrived;
    for (const auto& chunk : lanes_->reader().heard().arrivals) arrived.insert(Label(chunk));
    lanes_.reset();
    for (const Parcel& parcel : parcels_) {
      INFO(Label(parcel.chunk));
      const size_t times = arrived.erase(Label(parcel.chunk));
      REQUIRE(times <= 1);
      if (times == 1) REQUIRE(parcel.Delivered());
      REQUIRE((parcel.source.dropped() && parcel.destination.dropped()));
      REQUIRE(parcel.source.CanariesAreIntact());
      REQUIRE(parcel.destination.CanariesAreIntact());
    }
    CHECK(arrived.empty());
  }

  Random random_{1};
  // The reader takes the bytes from the source, so neither end finishes a chunk without the other.
  bool lends_ = false;

 private:
  std::optional<Catch::ScopedMessage> context_;
  // Beyond 32 bits.
  uint64_t next_offset_ = uint64_t{1} << 40;
  std::deque<Parcel> parcels_;
  std::optional<LanePair> lanes_;
};

TEST_CASE("The contract is held against roce too") {
  if (!WhyNoRoce().empty()) SKIP_TEST(WhyNoRoce());
  CHECK(std::ranges::count(TransportsUnderTest(), "roce") == 1);
}

TEST_CASE_METHOD(Contract, "Messages and reads keep their order") {
  LanePair& lanes = Open();
  std::vector<std::string> expected;
  for (int burst = 0; burst < 20; ++burst) {
    lanes.reader().With([&](Lane& lane) {
      for (int i = 0; i < 50; ++i) {
        if (random_() % 2 == 0) {
          lane.Send(expected.emplace_back(RandomBytes(random_, Between(random_, 1, 3000))));
        } else {
          Parcel* const parcel = NewParcel(Between(random_, 1, 5), 10);
          lane.Read(parcel->chunk, parcel->destination.Lend(parcel->chunk.transfer));
          expected.push_back(Label(parcel->chunk));
        }
      }
    });
  }
  CHECK((lanes.server().AwaitRequests(expected.size()) == expected));
}

TEST_CASE_METHOD(Contract, "Messages from empty to the limit cross in both directions at once") {
  LanePair& lanes = Open();
  std::vector<std::string> messages;
  for (const size_t size : {0UL, 1UL, 8192UL, driver::kMaxMessageBytes, 0UL, 300'000UL, 0UL}) {
    messages.push_back(RandomBytes(random_, size));
  }
  const std::set<LaneEnd*> ends = {&lanes.reader(), &lanes.server()};
  for (LaneEnd* end : ends) {
    end->With([&](Lane& lane) {
      for (const std::string& message : messages) lane.Send(message);
    });
  }
  for (const LaneEnd* end : ends) CHECK((end->AwaitRequests(messages.size()) == messages));
}

TEST_CASE_METHOD(Contract, "Random scatter lists arrive whole, served in any order") {
  LanePair& lanes = Open();
  const int seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  random_.seed(seed);
  const size_t largest = lanes.reader().max_chunk_bytes();
  // The last has more pieces than one system call takes.
  Parcels parcels = {NewParcel(1, 1), NewParcel(1, largest), NewParcel(2, largest, largest / 4000)};
  for (int i = 0; i < 100; ++i) {
    const size_t length = Between(random_, 1, largest >> Between(random_, 0, 14));
    const size_t longest_piece = 1 + (length >> Between(random_, 0, 11));
    parcels.push_back(NewParcel(Between(random_, 1, 4), length, longest_piece));
  }
  Read(parcels);
  std::shuffle(parcels.begin(), parcels.end(), random_);
  Serve(parcels);

  lanes.reader().AwaitArrivals(parcels.size());
  CHECK(EventuallyDropped(parcels, &Parcel::source));
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "A read that is not served holds up nothing") {
  Open();
  const Parcels waiting = {NewParcel(1, 1000)};
  Read(waiting);
  CheckCarriesOn();
  CHECK(ArrivalsOf(1) == 0);

  Serve(waiting);
  CHECK(Eventually([&] { return ArrivalsOf(1) == 1; }));
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "Owners take turns, however much the first has queued") {
  LanePair& lanes = Open();
  Parcels parcels = NewFlood(1);
  for (int i = 0; i < 2; ++i) parcels.push_back(NewParcel(2, lanes.reader().max_chunk_bytes()));
  Read(parcels);
  {
    const Stall stall = lanes.Obstruct(lanes.reader());
    Serve(parcels);
  }
  std::vector<driver::Chunk> first = lanes.reader().AwaitArrivals(parcels.size());
  first.resize(4);
  CHECK(std::ranges::count(first, 2, &driver::Chunk::transfer) == 2);
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "Cancelled reads let go without the server, and never arrive") {
  LanePair& lanes = Open();
  const Parcels cancelled = {NewParcel(2, 100), NewParcel(2, lanes.reader().max_chunk_bytes())};
  const Parcels neighbours = {NewParcel(1, 100), NewParcel(3, 100)};
  Read(cancelled);
  Read(neighbours);
  {
    const Stall stall = lanes.Obstruct(lanes.server());
    CancelReads(2);
    CHECK(EventuallyDropped(cancelled, &Parcel::destination));
  }
  Serve(cancelled);
  Serve(neighbours);
  CHECK(EventuallyDropped(cancelled, &Parcel::source));
  CheckCarriesOn();
  CHECK(Eventually([&] { return ArrivalsOf(1) + ArrivalsOf(3) == 2; }));
  CHECK(ArrivalsOf(2) == 0);
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "Reads cancelled in mid-flow let go although the server has stalled") {
  LanePair& lanes = Open();
  const Parcels flood = NewFlood(1);
  Read(flood);
  size_t arrived = 0;
  {
    std::optional<Stall> reader_stall = lanes.Obstruct(lanes.reader());
    Serve(flood);
    std::optional<Stall> server_stall;
    if (lends_) {
      reader_stall.reset();
      lanes.reader().AwaitArrivals(1);
      server_stall = lanes.server().StallLoop();
    } else if (!lanes.is_own_other_end()) {
      REQUIRE(EventuallyDropped({flood.front()}, &Parcel::source));
      server_stall = lanes.server().StallLoop();
      reader_stall.reset();
      lanes.reader().AwaitArrivals(1);
    }
    CancelReads(1);
    arrived = ArrivalsOf(1);
    CHECK(arrived < flood.size());
    CHECK(EventuallyDropped(flood, &Parcel::destination));
  }
  CHECK(EventuallyDropped(flood, &Parcel::source));
  CheckCarriesOn();
  CHECK(ArrivalsOf(1) == arrived);
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "Serves cancelled in mid-flow let go although the reader has stalled") {
  LanePair& lanes = Open();
  const Parcels flood = NewFlood(1);
  const Parcels neighbour = {NewParcel(2, lanes.reader().max_chunk_bytes())};
  Read(flood);
  Read(neighbour);
  {
    const Stall stall = lanes.Obstruct(lanes.reader());
    Serve(flood);
    if (!lanes.is_own_other_end() && !lends_) {
      REQUIRE(EventuallyDropped({flood.front()}, &Parcel::source));
    }
    Serve(neighbour);
    CancelServes(1);
    CHECK(EventuallyDropped(flood, &Parcel::source));
  }
  CheckCarriesOn();
  CHECK(Eventually([&] { return ArrivalsOf(2) == 1; }));
  CHECK(ArrivalsOf(1) < flood.size());
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "Cancels that race with the bytes harm no other transfer") {
  LanePair& lanes = Open();
  const int seed = GENERATE(1, 2);
  CAPTURE(seed);
  random_.seed(seed);
  for (uint64_t victim = 1; victim < 20; victim += 2) {
    const uint64_t bystander = victim + 1;
    Parcels parcels;
    for (int i = 0; i < 8; ++i) {
      const size_t most = lanes.reader().max_chunk_bytes() >> Between(random_, 0, 5);
      parcels.push_back(NewParcel(i % 4 == 0 ? bystander : victim, Between(random_, 1, most)));
    }
    Read(parcels);
    Serve(parcels);
    std::this_thread::sleep_for(std::chrono::microseconds(Between(random_, 0, 200)));
    if (random_() % 2 == 0) CancelServes(victim);
    if (random_() % 2 == 0) CancelReads(victim);
    REQUIRE(Eventually([&] { return ArrivalsOf(bystander) == 2; }));
  }
  CheckCarriesOn();
  CheckEveryByte();
}

TEST_CASE_METHOD(Contract, "A destroyed lane lets go, and its other end goes down") {
  LanePair& lanes = Open();
  const bool server_is_lost = GENERATE(false, true);
  CAPTURE(server_is_lost);
  LaneEnd& lost = server_is_lost ? lanes.server() : lanes.reader();
  LaneEnd& survivor = server_is_lost ? lanes.reader() : lanes.server();
  const Parcels flood = NewFlood(1);
  Read(flood);
  Serve(flood);
  lost.DestroyLane();
  const size_t arrived = lost.heard().arrivals.size();
  CHECK(EventuallyDropped(flood, server_is_lost ? &Parcel::source : &Parcel::destination));

  if (!lanes.is_own_other_end()) {
    CHECK(Eventually([&] { return survivor.heard().downs.size() == 1; }));
    survivor.With([](Lane& lane) { lane.Send("to nobody"); });
  }
  CHECK(lost.heard().arrivals.size() == arrived);
  CheckEveryByte();
}

}  // namespace
}  // namespace npulink::test
