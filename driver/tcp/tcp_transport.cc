#include "driver/tcp/tcp_transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "driver/tcp/data_port.h"
#include "driver/tcp/frame_reader.h"
#include "driver/tcp/frame_writer.h"
#include "proto/ipc/status_macros.h"

namespace npulink::driver {
namespace tcp {
namespace {

// What the end that listens tells the end that dials.
struct Invitation {
  Secret secret;
  uint64_t port;
};

class TcpLane final : public Lane, EventLoop::Poller {
 public:
  TcpLane(EventLoop& loop, Listener& listener, LaneOptions options)
      : loop_(loop), listener_(listener), options_(std::move(options)) {}

  ~TcpLane() override {
    *alive_ = false;
    loop_.Deactivate(this);
    if (port_ != nullptr) port_->Forget(invitation_.secret);
  }

  absl::Status ListenOn(DataPort& port) {
    auto adopt = [this, &loop = loop_, alive = alive_](ipc::UniqueFd socket) {
      loop.Post([this, alive, socket = std::move(socket)]() mutable {
        if (*alive) Adopt(std::move(socket));
      });
    };
    ASSIGN_OR_RETURN(invitation_.secret, port.Expect(std::move(adopt)));
    invitation_.port = port.port();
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
    std::memcpy(&invitation_, remote_description.data(), sizeof(invitation_));
    Adopt(Dial(options_.remote_ip, static_cast<uint16_t>(invitation_.port), options_.local_ip));
  }

  uint32_t max_chunk_bytes() const override { return kMaxDataBytes; }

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

  void Adopt(absl::StatusOr<ipc::UniqueFd> socket) {
    failure_ = socket.ok() ? Watch(*std::move(socket)) : socket.status();
    loop_.Activate(this);
  }

  absl::Status Watch(ipc::UniqueFd socket) {
    socket_ = std::move(socket);
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    // What the kernel has queued cannot be overtaken, so leave the turns to our own queue.
    const int unsent_limit = 2 * kMaxDataBytes;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_limit, sizeof(unsent_limit));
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
    if (state_ == State::kOpening) return writable_;
    return readable_ || (writable_ && !writer_.idle());
  }

  bool Poll() override {
    if (!HasWork()) return false;
    if (failure_.ok()) failure_ = state_ == State::kOpening ? Open() : Pump();
    if (!failure_.ok()) {
      state_ = State::kDown;
      watch_.reset();
      socket_.reset();
      listener_.OnDown(failure_);
    }
    return true;
  }

  bool Rest() override { return !HasWork(); }

  absl::Status Open() {
    // A fresh socket has room for the secret, and a failed connection shows here.
    if (options_.dials &&
        send(socket_.get(), &invitation_.secret, sizeof(Secret), MSG_NOSIGNAL) != sizeof(Secret)) {
      return absl::ErrnoToStatus(errno, "cannot reach the peer's data port");
    }
    state_ = State::kUp;
    listener_.OnUp();
    return absl::OkStatus();
  }

  // One step each way, so that neither direction, and no other lane, has to wait long.
  absl::Status Pump() {
    if (readable_) {
      ASSIGN_OR_RETURN(readable_, reader_.Read(socket_.get()));
      // The end of the stream has no event of its own once it has been announced.
      readable_ |= hung_up_;
    }
    if (writable_) {
      ASSIGN_OR_RETURN(writable_, writer_.Write(socket_.get()));
    }
    loop_.StayAwake();
    return absl::OkStatus();
  }

  EventLoop& loop_;
  Listener& listener_;
  const LaneOptions options_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  DataPort* port_ = nullptr;
  Invitation invitation_{};

  State state_ = State::kOpening;
  absl::Status failure_;
  ipc::UniqueFd socket_;
  EventLoop::Watch watch_;
  bool readable_ = false;
  bool writable_ = false;
  bool hung_up_ = false;
  FrameWriter writer_;
  FrameReader reader_{listener_, writer_};
};

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(const TransportContext& context)
      : loop_(context.loop), allowed_ports_(context.network.ports) {}

  absl::Status Prepare(const std::string& local_ip) override {
    const std::lock_guard lock(mutex_);
    if (ports_.contains(local_ip)) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto port, DataPort::Open(loop_, local_ip, allowed_ports_));
    ports_.emplace(local_ip, std::move(port));
    return absl::OkStatus();
  }

  uint32_t max_chunk_bytes() const override { return kMaxDataBytes; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                const LaneOptions& options) override {
    auto lane = std::make_unique<TcpLane>(loop, listener, options);
    if (options.dials) return lane;
    const std::lock_guard lock(mutex_);
    const auto port = ports_.find(options.local_ip);
    if (port == ports_.end()) return absl::UnavailableError("this daemon has no data port there");
    RETURN_IF_ERROR(lane->ListenOn(*port->second));
    return lane;
  }

 private:
  EventLoop& loop_;
  const std::vector<uint16_t> allowed_ports_;
  std::mutex mutex_;
  // By address. Guarded by mutex_.
  std::map<std::string, std::unique_ptr<DataPort>> ports_;
};

}  // namespace
}  // namespace tcp

absl::StatusOr<std::unique_ptr<Transport>> OpenTcpTransport(const TransportContext& context) {
  return std::make_unique<tcp::TcpTransport>(context);
}

}  // namespace npulink::driver
