#include "tests/sim/network.h"

#include <cstring>

#include "absl/strings/str_cat.h"

namespace npulink::sim {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  class End {
   public:
    virtual ~End() = default;
    virtual void OnReset() = 0;
    virtual void OnPeerMessage(const v1::PeerMessage& /*message*/) {}
  };

  struct TransferEnd {
    int machine = 0;
    Loop* loop = nullptr;
    // Null once closed.
    End* end = nullptr;
    // Of what is on its way here.
    Clock::time_point last_arrival;
  };

  Connection(Network& network, TransferEnd caller, TransferEnd callee)
      : sides{caller, callee}, network_(network) {}

  template <typename Deliver>
  void Send(int from, Deliver deliver) {
    if (broken_) return;
    Carry(1 - from, [this, deliver = std::move(deliver)](End& end) mutable {
      if (!broken_) deliver(end);
    });
  }

  void Close(int side) {
    if (std::exchange(sides[side].end, nullptr) == nullptr) return;
    if (!network_.host(sides[side].machine).mute) Carry(1 - side, std::mem_fn(&End::OnReset));
  }

  void Break() {
    broken_ = true;
    for (const int side : {0, 1}) {
      // One end may hear of it much later than the other.
      if (network_.time().OneIn(4)) Stall(side, network_.time().UpTo(2s));
      Carry(side, std::mem_fn(&End::OnReset));
    }
  }

  void Stall(int side, Clock::duration time) {
    sides[side].last_arrival = std::max(sides[side].last_arrival, network_.time().now() + time);
  }

  std::array<TransferEnd, 2> sides;

 private:
  template <typename Deliver>
  void Carry(int to, Deliver deliver) {
    Timeline& time = network_.time();
    const bool local = sides[0].machine == sides[1].machine;
    const Clock::time_point leaves = local ? time.now() : std::max(time.now(), network_.healed());
    TransferEnd& side = sides[to];
    side.last_arrival = std::max(side.last_arrival, leaves + time.Delay());
    side.loop->At(side.last_arrival,
                  [self = shared_from_this(), &side, deliver = std::move(deliver)]() mutable {
                    if (side.end != nullptr) deliver(*side.end);
                  });
  }

  Network& network_;
  bool broken_ = false;
};

namespace {

absl::Status Reset() { return absl::UnavailableError("the connection was reset"); }

class SimWire final : public daemon::ControlStream, Connection::End {
 public:
  SimWire(std::shared_ptr<Connection> connection, int side)
      : connection_(std::move(connection)), side_(side) {
    connection_->sides[side_].end = this;
  }
  ~SimWire() override { connection_->Close(side_); }

  void Start(Listener& listener) override { listener_ = &listener; }
  void Send(v1::PeerMessage message) override {
    connection_->Send(side_, [sent = std::move(message)](End& end) { end.OnPeerMessage(sent); });
  }
  void Close(const absl::Status& /*reason*/) override { connection_->Close(side_); }

 private:
  void OnReset() override {
    if (listener_ != nullptr) listener_->OnClosed(Reset());
  }
  void OnPeerMessage(const v1::PeerMessage& message) override {
    if (listener_ != nullptr) listener_->OnMessage(message);
  }

  const std::shared_ptr<Connection> connection_;
  const int side_;
  Listener* listener_ = nullptr;
};

}  // namespace

// It reads a source some time after Serve, and writes a destination some time after that.
class SimLane final : public driver::Lane, Connection::End {
 public:
  SimLane(Network& network, int machine, Listener& listener, const driver::LaneOptions& options)
      : network_(network),
        machine_(machine),
        listener_(listener),
        local_(options.local_ip.empty() && options.remote_ip.empty()),
        name_(local_ || options.dials ? "" : absl::StrCat(++network.last_lane_)) {
    if (!name_.empty()) network_.listening_[name_] = this;
  }

  ~SimLane() override {
    network_.listening_.erase(name_);
    if (connection_ == nullptr) return;
    connection_->Close(side_);
    if (local_) connection_->Close(1);
  }

  std::string Describe() const override { return name_; }

  void Connect(absl::string_view remote_description) override {
    if (!name_.empty() || connection_ != nullptr) return;
    const auto listening = network_.listening_.extract(std::string(remote_description));
    if (!local_ && listening.empty()) return;
    SimLane& other = local_ ? *this : *listening.mapped();
    connection_ = other.connection_ =
        network_.Connect(machine_, other.machine_, &Network::Host::io);
    connection_->sides[0].end = this;
    connection_->sides[1].end = &other;
    if (!local_) {
      other.side_ = 1;
      other.Tell([](SimLane& caller) { caller.listener_.OnUp(); });
    }
    Tell([](SimLane& callee) { callee.listener_.OnUp(); });
  }

  uint32_t max_chunk_bytes() const override { return kChunkBytes; }

  void Send(absl::string_view message) override {
    Tell([text = std::string(message)](SimLane& other) { other.listener_.OnMessage(text); });
  }

  void Read(const driver::Chunk& chunk, driver::Window destination) override {
    reads_[{chunk.transfer, chunk.offset}].window = std::move(destination);
    Tell([chunk](SimLane& other) { other.listener_.OnRead(chunk); });
  }

  void Serve(const driver::Chunk& chunk, driver::Window source) override {
    Loop& loop = network_.host(machine_).io;
    serves_[{chunk.transfer, chunk.offset}] = {
        std::move(source), loop.After(network_.time().Delay(), [this, chunk] { Emit(chunk); })};
  }

  void CancelReads(uint64_t transfer) override { Erase(reads_, transfer); }
  void CancelServes(uint64_t transfer) override { Erase(serves_, transfer); }

 private:
  struct Held {
    driver::Window window;
    driver::Timer turn;
  };
  using Windows = std::map<std::pair<uint64_t, uint64_t>, Held>;

  static void Erase(Windows& windows, uint64_t transfer) {
    windows.erase(windows.lower_bound({transfer, 0}), windows.upper_bound({transfer, UINT64_MAX}));
  }

  template <typename Deliver>
  void Tell(Deliver deliver) {
    if (connection_ == nullptr) return;
    connection_->Send(side_, [deliver = std::move(deliver)](End& end) mutable {
      deliver(static_cast<SimLane&>(end));
    });
  }

  void Emit(const driver::Chunk& chunk) {
    const auto served = serves_.extract({chunk.transfer, chunk.offset});
    std::string bytes(chunk.length, '\0');
    driver::CopySpans(driver::Spans{{bytes.data(), bytes.size()}}, served.mapped().window.spans);
    Tell([chunk, payload = std::move(bytes)](SimLane& other) mutable {
      auto read = other.reads_.extract({chunk.transfer, chunk.offset});
      if (read.empty()) return;
      driver::CopySpans(read.mapped().window.spans,
                        driver::Spans{{payload.data(), payload.size()}});
      other.listener_.OnArrived(chunk, std::move(read.mapped().window), absl::OkStatus());
    });
  }

  void OnReset() override {
    connection_->Close(side_);
    listener_.OnDown(Reset());
  }

  Network& network_;
  const int machine_;
  Listener& listener_;
  const bool local_;
  // Empty unless it is to be dialled.
  const std::string name_;
  std::shared_ptr<Connection> connection_;
  int side_ = 0;
  Windows reads_;
  Windows serves_;
};

std::shared_ptr<Connection> Network::Connect(int from, int to, Loop Host::*loop) {
  auto connection =
      std::make_shared<Connection>(*this, Connection::TransferEnd{from, &(host(from).*loop)},
                                   Connection::TransferEnd{to, &(host(to).*loop)});
  if (from != to) connections_.push_back(connection);
  return connection;
}

std::shared_ptr<daemon::ControlStream> Network::Dial(int from) {
  const std::shared_ptr<Connection> connection = Connect(from, 1 - from, &Host::control);
  auto caller = std::make_shared<SimWire>(connection, 0);
  connection->Send(0, [&callee = host(1 - from), stream = std::make_shared<SimWire>(connection, 1)](
                          Connection::End& /*end*/) {
    if (callee.accept != nullptr) callee.accept(stream);
  });
  return caller;
}

std::unique_ptr<driver::Lane> Network::NewLane(int machine, driver::Lane::Listener& listener,
                                               const driver::LaneOptions& options) {
  return std::make_unique<SimLane>(*this, machine, listener, options);
}

std::shared_ptr<Connection> Network::AnyConnection() {
  std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
  return connections_.empty() ? nullptr : connections_[time_.Below(connections_.size())].lock();
}

void Network::StallOne(Clock::duration time) {
  if (const auto connection = AnyConnection()) connection->Stall(time_.OneIn(2) ? 0 : 1, time);
}

void Network::BreakOne() {
  if (const auto connection = AnyConnection()) connection->Break();
}

void Network::Inject(int machine, const v1::PeerMessage& message) {
  for (const std::weak_ptr<Connection>& weak : connections_) {
    const std::shared_ptr<Connection> connection = weak.lock();
    if (connection == nullptr) continue;
    connection->Send(connection->sides[0].machine == machine ? 1 : 0,
                     [message](Connection::End& end) { end.OnPeerMessage(message); });
  }
}

}  // namespace npulink::sim
