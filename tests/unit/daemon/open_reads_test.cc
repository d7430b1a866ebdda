// A peer that asks for chunks and never takes them.

#include "daemon/transfer/mover.h"
#include "daemon/transfer/path.h"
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
  daemon::Ledger ledger(loop, 1);
  CloggedLane lane;
  const auto path = std::make_shared<daemon::Path>(loop);
  const std::array conduits = {victim.NewConduit(0, 0, path), victim.NewConduit(1, 1, path)};
  const auto mover = std::make_shared<daemon::Mover>(
      loop, lane, false, [&](uint64_t channel) { return conduits.at(channel); },
      daemon::Meter(ledger, "1", "tcp"));
  const auto pull = [&](uint64_t transfer, uint64_t channel, size_t reads) {
    const Words words = EncodePart({.kind = ipc::PartKind::kRanges}, {8192, 4096});
    std::string message;
    daemon::EncodeMessage(
        {.kind = daemon::MessageKind::kPull,
         .transfer = transfer,
         .channel = channel,
         .amount = 4096},
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)}, message);
    mover->OnMessage(message);
    for (size_t read = 0; read < reads; ++read) mover->OnRead({transfer, 0, 4096});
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
  mover->Abort(absl::UnavailableError("the end"));
}

}  // namespace
}  // namespace npulink::test
