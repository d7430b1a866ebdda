// A peer that asks for chunks and never takes them.

#include "daemon/transfer/data_path.h"
#include "daemon/transfer/transfer_engine.h"
#include "tests/fuzz/victim.h"
#include "tests/support/testing.h"
#include "tests/unit/fake_executor.h"

namespace npulink::test {
namespace {

// It keeps what it is to serve, as a lane does whose socket is full.
struct CloggedLane final : driver::Lane {
  std::string Describe() const override { return ""; }
  void Connect(absl::string_view /*remote_description*/) override {}
  uint32_t max_chunk_bytes() const override { return 256 << 10; }
  void Send(absl::string_view message) override { messages.emplace_back(message); }
  void Read(const driver::Chunk& /*chunk*/, driver::Window /*destination*/) override {}
  void Serve(const driver::Chunk& chunk, driver::Window source) override {
    waiting.emplace(chunk.transfer, std::move(source));
  }
  void CancelReads(uint64_t /*transfer*/) override {}
  void CancelServes(uint64_t transfer) override { waiting.erase(transfer); }

  std::vector<std::string> messages;
  std::multimap<uint64_t, driver::Window> waiting;
};

TEST_CASE("A peer's outstanding reads are bounded for each channel, and only while they wait") {
  FakeExecutor loop;
  const fuzz::Victim victim;
  daemon::TransferStats stats(loop, 1);
  auto owned = std::make_unique<CloggedLane>();
  CloggedLane& lane = *owned;
  const auto path = std::make_shared<daemon::DataPath>(loop);
  const std::array accesses = {victim.NewChannelAccess(0, 0, path),
                               victim.NewChannelAccess(1, 1, path)};
  const auto engine = std::make_shared<daemon::TransferEngine>(
      loop, false, [&](uint64_t channel) { return accesses.at(channel); },
      daemon::LaneStats(stats, "1", "tcp"),
      daemon::TransferEngine::Events{[](const std::string&) {}});
  REQUIRE_OK(engine->Open([&](driver::Lane::Listener&) { return std::move(owned); }));
  const auto pull = [&](uint64_t transfer, uint64_t channel, size_t reads) {
    const Words words = EncodePart({.kind = ipc::PartKind::kRanges}, {8192, 4096});
    std::string message;
    daemon::EncodeMessage(
        {.kind = daemon::MessageKind::kPull,
         .transfer = transfer,
         .channel = channel,
         .amount = 4096},
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)}, message);
    engine->OnMessage(message);
    for (size_t read = 0; read < reads; ++read) engine->OnRead({transfer, 0, 4096});
  };
  // Four times the 128 that an honest destination has on their way.
  constexpr size_t kMost = 512;

  for (uint64_t transfer = 1; transfer <= 3; ++transfer) {
    lane.waiting.clear();
    pull(transfer, 0, kMost);
    REQUIRE(lane.waiting.size() == kMost);
  }
  CHECK(lane.messages.empty());

  pull(4, 0, 100'000);
  CHECK(lane.waiting.size() == kMost);
  CHECK_THAT(lane.messages.at(0), Catch::Contains("too many reads outstanding"));
  pull(5, 1, kMost);
  CHECK(lane.waiting.size() == 2 * kMost);
  engine->Abort(absl::UnavailableError("the end"));
}

}  // namespace
}  // namespace npulink::test
