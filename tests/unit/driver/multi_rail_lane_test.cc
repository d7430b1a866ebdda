// A multi-rail lane of simulated rails, on a simulated clock, under seeded delays and failures.

#include "driver/rails/multi_rail_lane.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>
#include <set>

#include "tests/support/testing.h"
#include "tests/unit/fake_executor.h"

namespace npulink::driver {
namespace {

using namespace std::chrono_literals;

constexpr size_t kRails = 3;
constexpr uint32_t kSimulatedChunk = 8;

class SimulatedLane;

// What lies between the two ends of one rail.
struct Cable {
  std::map<std::string, SimulatedLane*> lanes;
  bool cut = false;
};

struct World {
  // In order for each `queue`, however long each takes.
  void Carry(Clock::time_point& queue, Callback arrival) {
    queue = std::max(queue, loop.Now()) + std::chrono::microseconds(1 + random() % 3000);
    timers.push_back(loop.After(queue - loop.Now(), std::move(arrival)));
  }

  test::FakeExecutor loop;
  std::mt19937 random;
  std::array<Cable, kRails> cables;
  std::vector<Timer> timers;
  int lanes_made = 0;
};

// Once it has lost anything it carries nothing more, as with a connection that has timed out.
class SimulatedLane final : public Lane {
 public:
  SimulatedLane(World& world, Cable& cable, Listener& listener)
      : world_(world),
        cable_(cable),
        listener_(listener),
        name_(std::to_string(++world.lanes_made)) {
    cable_.lanes[name_] = this;
  }
  ~SimulatedLane() override { cable_.lanes.erase(name_); }

  std::string Describe() const override { return name_; }
  void Connect(absl::string_view other) override {
    other_ = std::string(other);
    up_ = world_.loop.After({}, [this] { listener_.OnUp(); });
  }
  uint32_t max_chunk_bytes() const override { return kSimulatedChunk; }

  void Send(absl::string_view message) override {
    Carry([text = std::string(message)](SimulatedLane& other) { other.listener_.OnMessage(text); });
  }
  void Read(const Chunk& chunk, Window destination) override {
    expected_[{chunk.transfer, chunk.offset}] = std::move(destination);
    Carry([chunk](SimulatedLane& other) { other.listener_.OnRead(chunk); });
  }
  void Serve(const Chunk& chunk, Window source) override {
    Carry([chunk, value = *static_cast<uint64_t*>(source.spans[0].iov_base)](SimulatedLane& other) {
      auto window = other.expected_.extract({chunk.transfer, chunk.offset});
      if (window.empty()) return;
      *static_cast<uint64_t*>(window.mapped().spans[0].iov_base) = value;
      other.listener_.OnArrived(chunk, std::move(window.mapped()), absl::OkStatus());
    });
  }
  void CancelReads(uint64_t transfer) override {
    std::erase_if(expected_,
                  [transfer](const auto& entry) { return entry.first.first == transfer; });
  }
  void CancelServes(uint64_t /*transfer*/) override {}

 private:
  template <typename Arrival>
  void Carry(Arrival arrival) {
    broken_ |= cable_.cut;
    if (broken_) return;
    world_.Carry(queue_, [&cable = cable_, to = other_, arrival] {
      if (cable.lanes.contains(to)) arrival(*cable.lanes.at(to));
    });
  }

  World& world_;
  Cable& cable_;
  Listener& listener_;
  const std::string name_;
  std::string other_;
  Timer up_;
  Clock::time_point queue_;
  bool broken_ = false;
  std::map<std::pair<uint64_t, uint64_t>, Window> expected_;
};

Window WindowOnWord(const std::shared_ptr<uint64_t>& word) {
  return {.spans = {{word.get(), sizeof(*word)}}, .hold = word};
}

// Pulls as the mover does: a message, and then reads that mean nothing without it.
struct BundleEnd final : Lane::Listener {
  BundleEnd(World& shared, bool dials) : world(shared) {
    MultiRailLane::Options options{.dials = dials, .max_chunk_bytes = kSimulatedChunk};
    for (Cable& cable : world.cables) {
      reports.push_back(std::make_shared<RailReport>([](const RailReport::Health&) {}));
      options.rails.push_back({[this, &cable](Lane::Listener& listener) {
                                 return std::make_unique<SimulatedLane>(world, cable, listener);
                               },
                               reports.back()});
    }
    bundle.emplace(world.loop, *this, std::move(options));
  }

  void Pull(uint64_t chunks) {
    bundle->Send(std::to_string(++pulls));
    for (uint64_t offset = 0; offset < chunks; ++offset) {
      const auto word = std::make_shared<uint64_t>();
      awaited[{pulls, offset}] = word;
      bundle->Read({pulls, offset, kSimulatedChunk}, WindowOnWord(word));
    }
  }
  void CancelLast() {
    bundle->CancelReads(pulls);
    for (auto next = awaited.lower_bound({pulls, 0}); next != awaited.end();
         next = awaited.erase(next)) {
      CHECK(next->second.expired());
    }
  }

  void OnUp() override { ++ups; }
  void OnDown(const absl::Status& /*reason*/) override { ++downs; }
  void OnDescription(absl::string_view description) override {
    world.Carry(control, [this, text = std::string(description)] { other->bundle->Connect(text); });
  }
  void OnMessage(absl::string_view message) override { CHECK(message == std::to_string(++heard)); }
  void OnRead(const Chunk& chunk) override {
    CHECK(chunk.transfer <= heard);
    bundle->Serve(chunk,
                  WindowOnWord(std::make_shared<uint64_t>(chunk.transfer * 1000 + chunk.offset)));
  }
  void OnArrived(const Chunk& chunk, Window window, const absl::Status& /*result*/) override {
    CHECK(awaited.erase({chunk.transfer, chunk.offset}) == 1);
    CHECK(*static_cast<uint64_t*>(window.hold.get()) == chunk.transfer * 1000 + chunk.offset);
  }

  World& world;
  BundleEnd* other = nullptr;
  std::vector<std::shared_ptr<RailReport>> reports;
  std::optional<MultiRailLane> bundle;
  Clock::time_point control;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<uint64_t>> awaited;
  uint64_t pulls = 0;
  uint64_t heard = 0;
  int ups = 0;
  int downs = 0;
};

struct Bundles {
  Bundles() {
    ends[0].other = &ends[1];
    ends[1].other = ends.data();
    world.loop.Advance(100ms);
    for (const BundleEnd& end : ends) REQUIRE(end.ups == 1);
  }

  World world;
  std::array<BundleEnd, 2> ends{{{world, true}, {world, false}}};
};

TEST_CASE_METHOD(Bundles, "While one rail works, a bundle loses, repeats and reorders nothing") {
  const int seed = GENERATE(range(0, 100));
  CAPTURE(seed);
  world.random.seed(seed);
  const size_t reliable = world.random() % kRails;
  for (int step = 0; step < 200; ++step) {
    BundleEnd& end = ends[world.random() % 2];
    end.Pull(world.random() % 6);
    if (world.random() % 10 == 0) end.CancelLast();
    const size_t rail = world.random() % (8 * kRails);
    if (rail < kRails && rail != reliable) world.cables[rail].cut ^= true;
    world.loop.Advance(
        std::chrono::milliseconds(world.random() % 8 == 0 ? world.random() % 600 : 1));
  }
  world.loop.Advance(5s);
  for (const BundleEnd& end : ends) {
    CHECK(end.awaited.empty());
    CHECK(end.heard == end.other->pulls);
    CHECK(end.downs == 0);
    CHECK(end.reports[reliable]->health().failures == 0);
  }
}

TEST_CASE_METHOD(Bundles, "A silent rail is given up, and used again when it is back") {
  const size_t rail = GENERATE(range(size_t{0}, kRails));
  const RailReport& report = *ends[0].reports[rail];
  world.cables[rail].cut = true;
  ends[0].Pull(30);
  world.loop.Advance(700ms);
  CHECK(ends[0].awaited.empty());
  CHECK_FALSE(report.health().up);
  CHECK(report.bytes_received == 0);

  world.loop.Advance(60s);
  world.cables[rail].cut = false;
  world.loop.Advance(4s);
  ends[0].Pull(30);
  world.loop.Advance(500ms);
  CHECK(report.bytes_received == 10 * kSimulatedChunk);
}

TEST_CASE_METHOD(Bundles, "Silence on every rail costs none of them at first, and then all") {
  for (Cable& cable : world.cables) cable.cut = true;
  ends[0].Pull(GENERATE(0, 30));
  world.loop.Advance(MultiRailLane::kGrace - 1s);
  for (const auto& report : ends[0].reports) CHECK(report->health().up);
  CHECK(ends[0].downs == 0);

  world.loop.Advance(MultiRailLane::kGrace / 2);
  for (const BundleEnd& end : ends) {
    for (const auto& report : end.reports) CHECK_FALSE(report->health().up);
    CHECK(end.downs == 1);
  }
}

TEST_CASE_METHOD(Bundles, "An idle bundle stays up, and notices a silent rail") {
  world.cables[1].cut = true;
  world.loop.Advance(60s);
  for (const BundleEnd& end : ends) {
    for (size_t rail = 0; rail < kRails; ++rail)
      CHECK(end.reports[rail]->health().up == (rail != 1));
    CHECK(end.downs == 0);
  }
}

}  // namespace
}  // namespace npulink::driver
