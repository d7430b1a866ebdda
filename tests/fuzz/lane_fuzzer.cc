// Whatever a peer sends on a tcp lane, through the frames, the multi-rail lane and the transfer
// protocol, the daemon touches only the channel's memory, and lets go of it when the lane closes.
// On an encrypted lane, the network also cuts the records at any byte, and a damaged one ends the
// lane.

#include <sys/socket.h>

#include "daemon/calls/call_server.h"
#include "daemon/transfer/data_path.h"
#include "daemon/transfer/staging.h"
#include "driver/rails/multi_rail_lane.h"
#include "driver/tcp/encrypted_stream.h"
#include "driver/tcp/frame_reader.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/victim.h"
#include "tests/unit/fake_executor.h"

namespace npulink::fuzz {
namespace {

using driver::rails::Encode;
using driver::tcp::FrameHeader;
using driver::tcp::FrameKind;

using driver::tcp::ByteStream;
using driver::tcp::EncryptedStream;

// So that keys change within an input.
constexpr uint64_t kRecordsPerKey = 3;

struct SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    Demand(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets exist");
    near.reset(ends[0]);
    far.reset(ends[1]);
  }

  base::UniqueFd near;
  base::UniqueFd far;
};

// The two halves of a tcp lane, on a socket whose other end the fuzzer has.
class FedLane final : public driver::Lane {
 public:
  FedLane(Listener& listener, bool encrypted, FedLane*& self, std::vector<driver::Chunk>& chunks)
      : listener_(listener),
        self_(self),
        chunks_(chunks),
        stream_(encrypted ? std::make_unique<EncryptedStream>(
                                lane_.near.get(), driver::tcp::Secret{}, false, kRecordsPerKey)
                          : std::make_unique<ByteStream>(lane_.near.get())) {
    if (encrypted) peer_.emplace(tap_.near.get(), driver::tcp::Secret{}, true, kRecordsPerKey);
    self_ = this;
  }
  ~FedLane() override { self_ = nullptr; }

  void Feed(std::string bytes, Input& input) {
    if (std::exchange(opening_, false)) listener_.OnUp();
    if (bytes.empty()) return;
    if (!peer_) return Deliver(bytes);
    bytes = Encrypt(bytes);
    const bool damaged = input.Below(32) == 31;
    if (damaged)
      bytes[input.Take<uint16_t>() % bytes.size()] ^= static_cast<char>(1 << input.Below(8));
    const size_t cut = input.Take<uint16_t>() % bytes.size();
    Deliver(bytes.substr(0, cut));
    Deliver(bytes.substr(cut));
    Demand(down_ || !damaged, "a damaged record ends the lane");
  }

  std::string Describe() const override { return ""; }
  void Connect(absl::string_view /*remote_description*/) override {}
  uint32_t max_chunk_bytes() const override { return driver::tcp::kMaxDataBytes; }
  void Send(absl::string_view message) override { writer_.AddMessage(message); }
  void Read(const driver::Chunk& chunk, driver::Window destination) override {
    chunks_.push_back(chunk);
    reader_.Expect(chunk, std::move(destination));
  }
  void Serve(const driver::Chunk& chunk, driver::Window source) override {
    writer_.AddData(chunk, std::move(source));
  }
  void CancelReads(uint64_t transfer) override { reader_.Cancel(transfer); }
  void CancelServes(uint64_t transfer) override { writer_.Cancel(transfer); }

 private:
  std::string Encrypt(std::string bytes) {
    iovec span{bytes.data(), bytes.size()};
    absl::Span<iovec> unsent(&span, 1);
    Demand(peer_->Send(unsent, nullptr, false).ok() && peer_->flushed(), "the peer can send");
    bytes.resize(bytes.size() + 1024);
    bytes.resize(recv(tap_.far.get(), bytes.data(), bytes.size(), 0));
    return bytes;
  }

  void Deliver(const std::string& bytes) {
    if (down_) return;
    send(lane_.far.get(), bytes.data(), bytes.size(), 0);
    absl::StatusOr<bool> more = true;
    while (more.ok() && *more) more = reader_.Read(*stream_);
    down_ = !more.ok();
    if (down_) return listener_.OnDown(more.status());
    writer_.Write(*stream_).IgnoreError();
  }

  Listener& listener_;
  FedLane*& self_;
  std::vector<driver::Chunk>& chunks_;
  SocketPair lane_;
  const std::unique_ptr<ByteStream> stream_;
  // The peer's records pass through it, on their way to the lane.
  SocketPair tap_;
  std::optional<EncryptedStream> peer_;
  driver::tcp::FrameWriter writer_;
  driver::tcp::FrameReader reader_{listener_, writer_};
  bool opening_ = true;
  bool down_ = false;
};

class LaneUnderTest {
 public:
  explicit LaneUnderTest(bool encrypted) : encrypted_(encrypted) {
    daemon::SessionResources& memory = *victim_.memory;
    memory.calls = calls_;
    memory.staging = std::make_shared<daemon::Staging>(loop_, ring_, [] {});
    const auto make_lane = [this](driver::Lane::Listener& listener) {
      driver::MultiRailLane::Options options{.max_chunk_bytes = driver::tcp::kMaxDataBytes};
      options.rails.push_back({[this](auto& rail) {
                                 return std::make_unique<FedLane>(rail, encrypted_, lane_, chunks_);
                               },
                               std::make_shared<driver::RailReport>([](const auto&) {})});
      return std::make_unique<driver::MultiRailLane>(loop_, listener, std::move(options));
    };
    path_->Open(make_lane, false, daemon::LaneStats(stats_, "1", "tcp"),
                {[](const std::string&) {}, [] {}, [](const absl::Status&) {}});
    path_->Admit(access_);
    path_->Connect(Encode(driver::rails::Offer{.epoch = 1, .open = 1}));
    loop_.Advance();
  }

  ~LaneUnderTest() {
    path_->Expel(access_->channel);
    path_->Close(absl::UnavailableError("the end"));
    victim_.memory->staging->Close();
    calls_->Close();
    loop_.Advance();
    Demand(running_ == 0, "each transfer has ended once");
  }

  void Step(Input& input) {
    const uint8_t choice = input.Below(16);
    if (choice < 12) {
      const std::string bytes = choice == 0  ? input.Bytes(input.Below(128))
                                : choice < 7 ? NewMessage(input)
                                             : NewFrame(input);
      if (lane_ != nullptr) lane_->Feed(bytes, input);
    } else if (choice == 12) {
      StartOwn(input);
    } else if (choice == 13) {
      path_->Connect(Encode(driver::rails::Offer{input.Below(2), input.Below(4), input.Below(2)}));
    } else if (choice == 14) {
      victim_.memory->space.Remove({input.Number()}, {}, nullptr);
      path_->Sweep(victim_.memory->id);
    } else {
      for (ipc::StagingOrder& order : ring_->orders) order.state.store(ipc::OrderState::kServed);
      ring_->orders_served.store(ring_->orders_posted.load());
      victim_.memory->staging->Poll();
      loop_.Advance(std::chrono::milliseconds(input.Take<uint8_t>()));
    }
    loop_.Advance();
  }

 private:
  // The peer's ids are small, and this end's follow from the statistics's seed.
  uint64_t AnyTransfer(Input& input) const {
    return input.Below(2) == 0 ? input.Number() : first_own_ + 2 * input.Below(4);
  }

  std::string NewFrame(Input& input) {
    FrameHeader header{static_cast<FrameKind>(input.Below(10))};
    if (!chunks_.empty() && input.Below(4) != 0) {
      const driver::Chunk& chunk = chunks_[input.Take<uint8_t>() % chunks_.size()];
      header = {header.kind, chunk.length, chunk.transfer, chunk.offset};
    } else {
      header = {header.kind, static_cast<uint32_t>(input.Number()), AnyTransfer(input),
                input.Number()};
    }
    const bool has_payload = header.kind == FrameKind::kData || header.kind == FrameKind::kLent;
    if (!has_payload && header.kind != FrameKind::kRead) header.length = 0;
    return Encode(header, std::string(has_payload ? header.length % (32 << 10) : 0, '\1'));
  }

  std::string NewMessage(Input& input) {
    daemon::MessageHeader header{.kind = static_cast<daemon::MessageKind>(input.Below(10)),
                                 .code = static_cast<uint16_t>(input.Number()),
                                 .flags = input.Take<uint8_t>(),
                                 .transfer = AnyTransfer(input),
                                 .channel = 1U + input.Below(17) / 16,
                                 .amount = input.Number(),
                                 .timeout_ms = input.Below(4),
                                 .format_bytes = input.Below(17) / 16 * 8U,
                                 .claim = input.Below(17) / 16U};
    std::string body;
    if (header.kind == daemon::MessageKind::kCall) {
      v1::Call call;
      input.Fill(call);
      body = call.SerializeAsString();
      header.amount = daemon::Digest(body, header.transfer);
    } else if (input.Below(4) == 0) {
      body = input.Bytes(input.Below(16));
    } else {
      test::Words words = input.Selection();
      if ((header.flags & ipc::Task::kChecksum) != 0) {
        words.push_back(daemon::DigestOfRequest(header, words));
      }
      body.assign(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t));
    }
    using driver::rails::Frame;
    const Frame frame = input.Below(8) != 7 ? Frame{Frame::Kind::kMessage, ++sequence_}
                                            : Frame{static_cast<Frame::Kind>(input.Below(6)),
                                                    input.Number(), input.Number()};
    const std::string message = Encode(frame, Encode(header, body));
    return Encode(FrameHeader{FrameKind::kMessage, static_cast<uint32_t>(message.size())}, message);
  }

  void StartOwn(Input& input) {
    auto extents = victim_.memory->space.Resolve(input.Selection(), access_->ScopeFor("local"));
    if (!extents.ok()) return;
    ++running_;
    path_->Start(
        {.action = input.Below(2) == 0 ? daemon::Action::kPull : daemon::Action::kPush,
         .end = std::make_shared<daemon::TransferEnd>(*std::move(extents), victim_.memory, access_,
                                                      [this](const absl::Status&) { --running_; }),
         .flags = static_cast<uint16_t>(input.Below(2) * ipc::Task::kChecksum),
         .timeout = std::chrono::milliseconds(input.Take<uint8_t>())});
  }

  static inline const std::shared_ptr<ipc::SessionRing> ring_ = test::NewRing();
  const bool encrypted_;
  test::FakeExecutor loop_;
  Victim victim_;
  const std::shared_ptr<daemon::CallServer> calls_ =
      std::make_shared<daemon::CallServer>(loop_, ring_, [] {});
  daemon::TransferStats stats_{loop_, 1};
  const uint64_t first_own_ = daemon::TransferStats(loop_, 1).FirstTransferId(false);
  FedLane* lane_ = nullptr;
  // Those that this end has asked for.
  std::vector<driver::Chunk> chunks_;
  const std::shared_ptr<daemon::DataPath> path_ = std::make_shared<daemon::DataPath>(loop_);
  const std::shared_ptr<daemon::ChannelAccess> access_ = victim_.NewChannelAccess(1, 1, path_);
  uint64_t sequence_ = 0;
  int running_ = 0;
};

}  // namespace
}  // namespace npulink::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  npulink::fuzz::MuteLog();
  npulink::fuzz::Input input(data, size);
  npulink::fuzz::LaneUnderTest lane(input.Below(2) == 1);
  while (!input.empty()) lane.Step(input);
  return 0;
}
