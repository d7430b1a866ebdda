#include "driver/tcp/tcp_transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "driver/tcp/data_port.h"
#include "driver/tcp/encrypted_stream.h"
#include "driver/tcp/frame_reader.h"
#include "driver/tcp/frame_writer.h"
#include "driver/tcp/sockets.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace tcp {
namespace {

class TcpLane final : public Lane, EventLoop::Poller {
 public:
  TcpLane(EventLoop& loop, Listener& listener, LaneOptions options, const NetworkOptions& network)
      : loop_(loop),
        listener_(listener),
        options_(std::move(options)),
        is_trusted_(network.is_trusted),
        congestion_controls_(network.congestion_controls) {}

  ~TcpLane() override {
    *alive_ = false;
    loop_.Deactivate(this);
    if (port_ != nullptr) port_->Forget(invitation_);
  }

  absl::Status ListenOn(DataPort& port) {
    auto adopt = [this, &loop = loop_, alive = alive_](base::UniqueFd socket,
                                                       const Greeting& greeting) {
      loop.Post([this, alive, socket = std::move(socket), greeting]() mutable {
        if (!*alive) return;
        greeting_ = greeting;
        Adopt(std::move(socket));
      });
    };
    ASSIGN_OR_RETURN(invitation_, port.Expect(std::move(adopt)));
    port_ = &port;
    return absl::OkStatus();
  }

  std::string Describe() const override {
    if (options_.dials) return "";
    return {reinterpret_cast<const char*>(&invitation_), sizeof(invitation_)};
  }

  void Connect(absl::string_view remote_description) override {
    if (!options_.dials || socket_.valid()) return;
    if (remote_description.size() != sizeof(invitation_)) {
      return Adopt(absl::InternalError("the peer's description of its data port is malformed"));
    }
    std::memcpy(static_cast<void*>(&invitation_), remote_description.data(), sizeof(invitation_));
    Adopt(Dial(options_.remote_ip, static_cast<uint16_t>(invitation_.port), options_.local_ip));
  }

  uint32_t max_chunk_bytes() const override { return kMaxDataBytes; }

  bool encrypted() const override { return stream_ != nullptr && stream_->encrypted(); }

  void Send(absl::string_view message) override {
    writer_.AddMessage(message);
    loop_.Activate(this);
  }

  void Read(const Chunk& chunk, Window destination) override {
    reader_.Expect(chunk, std::move(destination));
    writer_.AddRead(chunk);
    loop_.Activate(this);
  }

  void Serve(const Chunk& chunk, Window source) override {
    writer_.AddData(chunk, std::move(source));
    loop_.Activate(this);
  }

  void CancelReads(uint64_t transfer) override { reader_.Cancel(transfer); }
  void CancelServes(uint64_t transfer) override { writer_.Cancel(transfer); }

 private:
  enum class State { kOpening, kUp, kDown };

  void Adopt(absl::StatusOr<base::UniqueFd> socket) {
    failure_ = socket.ok() ? Watch(*std::move(socket)) : socket.status();
    loop_.Activate(this);
  }

  absl::Status Watch(base::UniqueFd socket) {
    socket_ = std::move(socket);
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    for (const std::string& name : congestion_controls_) {
      if (setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) == 0)
        break;
    }
    // What the kernel has queued cannot be overtaken, so leave the turns to our own queue.
    const int unsent_limit = 512 << 10;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_limit, sizeof(unsent_limit));
    // The kernel sizes the receive buffer for the network's delay, and not for a receiver that
    // copies in bursts. A low-water mark enlarges it, and unlike SO_RCVBUF lets it grow further.
    for (const int mark : {8 << 20, 1})
      setsockopt(socket_.get(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof(mark));
    ASSIGN_OR_RETURN(watch_, loop_.WatchFd(socket_.get(), EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                           [this](uint32_t events) { OnEvents(events); }));
    return absl::OkStatus();
  }

  void OnEvents(uint32_t events) {
    hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    readable_ |= (events & EPOLLIN) != 0 || hung_up_;
    writable_ |= (events & EPOLLOUT) != 0 || hung_up_;
    loop_.Activate(this);
  }

  bool HasWork() const {
    if (state_ == State::kDown) return false;
    if (!failure_.ok()) return true;
    if (state_ == State::kOpening) return options_.dials ? readable_ : writable_;
    return readable_ || (writable_ && !writer_.idle(*stream_));
  }

  bool Poll() override {
    if (!HasWork()) return false;
    if (failure_.ok())
      failure_ = state_ == State::kUp ? Pump() : options_.dials ? Greet() : Reply();
    if (!failure_.ok()) {
      state_ = State::kDown;
      watch_.reset();
      socket_.reset();
      listener_.OnDown(failure_);
    }
    return true;
  }

  bool Rest() override { return !HasWork(); }

  // It goes by the connection's own addresses, since the kernel may have chosen one.
  bool TrustsNetwork() const {
    return is_trusted_(LocalIpOf(socket_.get())) && is_trusted_(RemoteIpOf(socket_.get()));
  }

  absl::Status Greet() {
    ASSIGN_OR_RETURN(const bool whole, greeting_ ? answer_.Receive(socket_.get())
                                                 : challenge_.Receive(socket_.get()));
    readable_ = whole || hung_up_;
    if (!whole) return absl::OkStatus();
    if (!greeting_) {
      greeting_ = Greeting::To(challenge_.value(), invitation_, TrustsNetwork());
      return SendWhole(socket_.get(), *greeting_);
    }
    if (!answer_.value().Proves(invitation_.secret, *greeting_)) {
      return absl::UnauthenticatedError("what answers at the peer's data port is not the peer");
    }
    return Open(answer_.value());
  }

  absl::Status Reply() {
    const Answer answer = Answer::To(*greeting_, invitation_.secret, TrustsNetwork());
    RETURN_IF_ERROR(SendWhole(socket_.get(), answer));
    return Open(answer);
  }

  absl::Status Open(const Answer& answer) {
    if (greeting_->trusts_network != 0 && answer.trusts_network != 0) {
      stream_ = std::make_unique<ByteStream>(socket_.get());
    } else {
      stream_ =
          std::make_unique<EncryptedStream>(socket_.get(), invitation_.secret, options_.dials);
    }
    state_ = State::kUp;
    listener_.OnUp();
    return absl::OkStatus();
  }

  // This takes one step each way, so that neither direction, and no other lane, has to wait long.
  absl::Status Pump() {
    if (readable_) {
      ASSIGN_OR_RETURN(readable_, reader_.Read(*stream_));
      // The end of the stream has no event of its own once it has been announced.
      readable_ |= hung_up_;
    }
    if (writable_) {
      ASSIGN_OR_RETURN(writable_, writer_.Write(*stream_));
    }
    loop_.StayAwake();
    return absl::OkStatus();
  }

  EventLoop& loop_;
  Listener& listener_;
  const LaneOptions options_;
  const NetworkOptions::IsTrusted is_trusted_;
  const std::vector<std::string> congestion_controls_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  DataPort* port_ = nullptr;
  Invitation invitation_;
  Incoming<Secret> challenge_;
  std::optional<Greeting> greeting_;
  Incoming<Answer> answer_;

  State state_ = State::kOpening;
  absl::Status failure_;
  base::UniqueFd socket_;
  EventLoop::Watch watch_;
  bool readable_ = false;
  bool writable_ = false;
  bool hung_up_ = false;
  // It is null until the handshake is over.
  std::unique_ptr<ByteStream> stream_;
  FrameWriter writer_;
  FrameReader reader_{listener_, writer_};
};

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(const TransportContext& context)
      : loop_(context.loop), network_(context.network) {}

  absl::Status Prepare(const std::string& local_ip) override {
    const base::Lock lock(mutex_);
    if (ports_.contains(local_ip)) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto port, DataPort::Open(loop_, local_ip, network_.ports));
    ports_.emplace(local_ip, std::move(port));
    return absl::OkStatus();
  }

  uint32_t max_chunk_bytes() const override { return kMaxDataBytes; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                const LaneOptions& options) override {
    auto lane = std::make_unique<TcpLane>(loop, listener, options, network_);
    if (options.dials) return lane;
    const base::Lock lock(mutex_);
    const auto port = ports_.find(options.local_ip);
    if (port == ports_.end()) return absl::UnavailableError("this daemon has no data port there");
    RETURN_IF_ERROR(lane->ListenOn(*port->second));
    return lane;
  }

 private:
  EventLoop& loop_;
  const NetworkOptions network_;
  base::Mutex mutex_;
  // The entries go by address.
  std::map<std::string, std::unique_ptr<DataPort>> ports_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace tcp

absl::StatusOr<std::unique_ptr<Transport>> OpenTcpTransport(const TransportContext& context) {
  return std::make_unique<tcp::TcpTransport>(context);
}

}  // namespace npulink::driver
