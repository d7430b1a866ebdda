#include "daemon/trust/door.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/log.h"
#include "daemon/trust/identity.h"
#include "daemon/trust/tunnel.h"
#include "driver/tcp/sockets.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxWaitingCallers = 256;
constexpr uint64_t kMaxBytesBeforeAdmission = 16 << 10;
constexpr std::chrono::seconds kTimeToGreet{10};
// A node that has just joined may call before this one has heard of it. The refusal still comes
// within the second that LLM-DataDist gives a link by default.
constexpr std::chrono::milliseconds kWaitForNews{750};
constexpr std::chrono::milliseconds kRecheckPeriod{20};
// For the reason to reach a caller that is turned away.
constexpr std::chrono::seconds kTimeToLeave{1};
constexpr int kUnacknowledgedLimitMs = 20'000;
constexpr int kRefusalsLoggedInAMinute = 10;

}  // namespace

// One connection and its one call. Once admitted, it is that call's wire.
class Door::Visit final : public Wire,
                          public std::enable_shared_from_this<Visit>,
                          private Wire::Listener {
 public:
  Visit(Door& door, uint64_t id, const config::IpAddress& source, ipc::UniqueFd socket)
      : door_(door),
        id_(id),
        source_(source),
        tunnel_(Tunnel::Answer(door.loop_, std::move(socket), door.trust_.tls,
                               kMaxBytesBeforeAdmission,
                               {[this](ipc::UniqueFd for_grpc) { OnOpened(std::move(for_grpc)); },
                                [this](const absl::Status& failure) { OnEnded(failure); }})),
        timer_(door.loop_.After(kTimeToGreet, [this] { Forget(); })) {}

  ~Visit() override {
    if (call_ != nullptr) call_->Close(absl::UnavailableError("it did not admit this daemon"));
  }

  bool admitted() const { return state_ == State::kAdmitted; }
  const config::IpAddress& source() const { return source_; }

  void OnCall(std::shared_ptr<Wire> call) {
    if (state_ != State::kArriving) {
      return call->Close(absl::FailedPreconditionError("a connection carries one call"));
    }
    state_ = State::kCalling;
    call_ = std::move(call);
    call_->Start(*this);
  }

  const Proof& proof() const override { return tunnel_->proof(); }
  void Start(Wire::Listener& listener) override { listener_ = &listener; }
  void Send(v1::PeerMessage message) override {
    if (call_ != nullptr) call_->Send(std::move(message));
  }
  void Close(const absl::Status& reason) override {
    state_ = State::kLeaving;
    listener_ = nullptr;
    if (call_ != nullptr) std::exchange(call_, nullptr)->Close(reason);
    timer_ = door_.loop_.After(kTimeToLeave, [this] { Forget(); });
  }

 private:
  enum class State : uint8_t { kArriving, kCalling, kGreeted, kAdmitted, kLeaving };

  void OnOpened(ipc::UniqueFd for_grpc) {
    door_.by_connection_[for_grpc.get()] = id_;
    door_.events_.serve(std::move(for_grpc));
  }

  void OnEnded(const absl::Status& failure) {
    // An admitted call learns of it from gRPC, after the messages that came before.
    if (failure.ok() || admitted() || state_ == State::kLeaving) return Forget();
    Refuse(failure);
  }

  void OnMessage(const v1::PeerMessage& message) override {
    if (listener_ != nullptr) return listener_->OnMessage(message);
    if (state_ != State::kCalling || !message.has_hello()) {
      return Refuse(absl::InvalidArgumentError("the caller did not begin with one greeting"));
    }
    state_ = State::kGreeted;
    greeting_ = message;
    Judge(door_.loop_.Now() + kWaitForNews);
  }

  void OnClosed(const absl::Status& reason) override {
    listener_ != nullptr ? listener_->OnClosed(reason) : Close(reason);
  }

  void Judge(driver::Clock::time_point deadline) {
    const absl::Status verdict =
        CheckCaller(door_.trust_.topology, source_, proof(), greeting_.hello());
    if (absl::IsPermissionDenied(verdict) && door_.loop_.Now() < deadline) {
      timer_ = door_.loop_.After(kRecheckPeriod, [this, deadline] { Judge(deadline); });
      return;
    }
    if (!verdict.ok()) return Refuse(verdict);
    if (const std::string& binding = greeting_.hello().recheck(); !binding.empty()) {
      return Close(door_.events_.has_connection(binding)
                       ? absl::OkStatus()
                       : absl::NotFoundError("the node does not know the old connection"));
    }
    state_ = State::kAdmitted;
    timer_ = {};
    tunnel_->LiftAllowance();
    door_.events_.admitted(shared_from_this());
    if (listener_ != nullptr) listener_->OnMessage(greeting_);
  }

  void Refuse(const absl::Status& reason) {
    door_.LogRefusal(source_, reason);
    Close(reason);
  }

  // May destroy this.
  void Forget() { door_.visits_.erase(uint64_t{id_}); }

  Door& door_;
  const uint64_t id_;
  const config::IpAddress source_;
  const std::unique_ptr<Tunnel> tunnel_;
  driver::Timer timer_;
  State state_ = State::kArriving;
  std::shared_ptr<Wire> call_;
  v1::PeerMessage greeting_;
  Wire::Listener* listener_ = nullptr;
};

Door::Door(driver::EventLoop& loop, Trust trust, Events events)
    : loop_(loop), trust_(trust), events_(std::move(events)) {}

Door::~Door() = default;

absl::StatusOr<std::unique_ptr<Door>> Door::Open(driver::EventLoop& loop,
                                                 const config::HostPort& address, Trust trust,
                                                 Events events) {
  absl::StatusOr<ipc::UniqueFd> listener =
      driver::tcp::ListenOnAny(address.ip.ToString(), {address.port});
  if (!listener.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen for other daemons at ", address.ToString(),
                     ": the port is taken, or the address is not this host's; check the node's "
                     "ipaddr and port in the cluster description"));
  }
  setsockopt(listener->get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kUnacknowledgedLimitMs,
             sizeof(kUnacknowledgedLimitMs));
  std::unique_ptr<Door> door(new Door(loop, trust, std::move(events)));
  ASSIGN_OR_RETURN(door->acceptor_,
                   driver::Acceptor::Start(loop, *std::move(listener),
                                           [self = door.get()](ipc::UniqueFd socket) {
                                             self->OnConnection(std::move(socket));
                                           }));
  return door;
}

void Door::OnConnection(ipc::UniqueFd socket) {
  const std::optional<config::IpAddress> source =
      config::IpAddress::Parse(driver::tcp::RemoteIpOf(socket.get()));
  if (!source) return;
  MakeRoom();
  const uint64_t id = ++last_visit_;
  visits_.emplace(id, std::make_shared<Visit>(*this, id, *source, std::move(socket)));
}

// At the cost of the address with the most callers waiting, so that a flood displaces only itself.
void Door::MakeRoom() {
  if (visits_.size() < kMaxWaitingCallers) return;
  std::map<config::IpAddress, std::vector<uint64_t>> waiting;
  size_t count = 0;
  for (const auto& [id, visit] : visits_) {
    if (visit->admitted()) continue;
    waiting[visit->source()].push_back(id);
    ++count;
  }
  if (count < kMaxWaitingCallers) return;
  const auto& [source, ids] = *std::ranges::max_element(waiting, {}, [](const auto& entry) {
    const uint64_t oldest = entry.second.front();
    return std::pair(entry.second.size(), ~oldest);
  });
  LogRefusal(source, absl::ResourceExhaustedError(
                         absl::StrCat(count, " callers are waiting to be admitted")));
  visits_.erase(ids.front());
}

void Door::OnCall(int connection, std::shared_ptr<Wire> call) {
  const auto visit = visits_.find(by_connection_[connection]);
  if (visit == visits_.end()) return call->Close(absl::UnavailableError("the connection is gone"));
  visit->second->OnCall(std::move(call));
}

void Door::LogRefusal(const config::IpAddress& source, const absl::Status& reason) {
  if (loop_.Now() >= log_period_end_) {
    log_period_end_ = loop_.Now() + std::chrono::minutes(1);
    logged_in_period_ = 0;
  }
  if (logged_in_period_ == kRefusalsLoggedInAMinute) {
    ++unlogged_;
    return;
  }
  ++logged_in_period_;
  const uint64_t unlogged = std::exchange(unlogged_, 0);
  Log(Level::kWarning, "refused a call from ", source.ToString(), ": ", reason.message(),
      unlogged == 0 ? "" : absl::StrCat(" (and ", unlogged, " calls since the last such line)"));
}

}  // namespace npulink::daemon
