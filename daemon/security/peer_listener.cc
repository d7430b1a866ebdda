#include "daemon/security/peer_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/peer/identity.h"
#include "daemon/process/log.h"
#include "daemon/security/tunnel.h"
#include "driver/tcp/sockets.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxWaitingCallers = 256;
constexpr uint64_t kMaxBytesBeforeAdmission = 16 << 10;
constexpr std::chrono::seconds kTimeToGreet{10};
// A node that has just joined may call before this one has heard of it. The refusal still comes
// within the second that LLM-DataDist gives a link by default.
constexpr std::chrono::milliseconds kWaitForNews{750};
constexpr std::chrono::milliseconds kRecheckPeriod{20};
// The reason gets this long to reach a caller that is turned away.
constexpr std::chrono::seconds kTimeToLeave{1};
constexpr int kUnacknowledgedLimitMs = 20'000;
constexpr int kRefusalsLoggedInAMinute = 10;

}  // namespace

// A visit is one connection and its one call. Once admitted, it is that call's control stream.
class PeerListener::Visit final : public ControlStream,
                                  public std::enable_shared_from_this<Visit>,
                                  private ControlStream::Listener {
 public:
  Visit(PeerListener& listener, uint64_t id, const config::IpAddress& source, base::UniqueFd socket)
      : peer_listener_(listener),
        id_(id),
        source_(source),
        tunnel_(Tunnel::Answer(listener.loop_, std::move(socket), listener.trust_.tls,
                               kMaxBytesBeforeAdmission,
                               {[this](base::UniqueFd for_grpc) { OnOpened(std::move(for_grpc)); },
                                [this](const absl::Status& failure) { OnEnded(failure); }})),
        tag_(tunnel_->TagCalls()),
        timer_(listener.loop_.After(kTimeToGreet, [this] { Forget(); })) {
    listener.visits_by_tag_[tag_] = id;
  }

  ~Visit() override {
    if (call_ != nullptr) call_->Close(absl::UnavailableError("it did not admit this daemon"));
  }

  bool admitted() const { return state_ == State::kAdmitted; }
  const config::IpAddress& source() const { return source_; }

  void OnCall(std::shared_ptr<ControlStream> call) {
    if (state_ != State::kArriving) {
      return call->Close(absl::FailedPreconditionError("a connection carries one call"));
    }
    state_ = State::kCalling;
    call_ = std::move(call);
    call_->Start(*this);
  }

  const Proof& proof() const override { return tunnel_->proof(); }
  void Start(ControlStream::Listener& listener) override { listener_ = &listener; }
  void Send(v1::PeerMessage message) override {
    if (call_ != nullptr) call_->Send(std::move(message));
  }
  void Close(const absl::Status& reason) override {
    state_ = State::kLeaving;
    listener_ = nullptr;
    if (call_ != nullptr) std::exchange(call_, nullptr)->Close(reason);
    timer_ = peer_listener_.loop_.After(kTimeToLeave, [this] { Forget(); });
  }

  // This may destroy the visit.
  void Forget() {
    peer_listener_.visits_by_tag_.erase(tag_);
    peer_listener_.visits_.erase(uint64_t{id_});
  }

 private:
  enum class State : uint8_t { kArriving, kCalling, kGreeted, kAdmitted, kLeaving };

  void OnOpened(base::UniqueFd for_grpc) { peer_listener_.events_.serve(std::move(for_grpc)); }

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
    Judge(peer_listener_.loop_.Now() + kWaitForNews);
  }

  void OnClosed(const absl::Status& reason) override {
    listener_ != nullptr ? listener_->OnClosed(reason) : Close(reason);
  }

  void Judge(driver::Clock::time_point deadline) {
    const absl::Status verdict =
        CheckCaller(peer_listener_.trust_.topology, source_, proof(), greeting_.hello());
    if (absl::IsPermissionDenied(verdict) && peer_listener_.loop_.Now() < deadline) {
      timer_ = peer_listener_.loop_.After(kRecheckPeriod, [this, deadline] { Judge(deadline); });
      return;
    }
    if (!verdict.ok()) return Refuse(verdict);
    if (const std::string& binding = greeting_.hello().recheck(); !binding.empty()) {
      return Close(peer_listener_.events_.has_connection(binding)
                       ? absl::OkStatus()
                       : absl::NotFoundError("the node does not know the old connection"));
    }
    state_ = State::kAdmitted;
    timer_ = {};
    tunnel_->LiftAllowance();
    peer_listener_.events_.admitted(shared_from_this());
    if (listener_ != nullptr) listener_->OnMessage(greeting_);
  }

  void Refuse(const absl::Status& reason) {
    peer_listener_.LogRefusal(source_, reason);
    Close(reason);
  }

  PeerListener& peer_listener_;
  const uint64_t id_;
  const config::IpAddress source_;
  const std::unique_ptr<Tunnel> tunnel_;
  const std::string tag_;
  driver::Timer timer_;
  State state_ = State::kArriving;
  std::shared_ptr<ControlStream> call_;
  v1::PeerMessage greeting_;
  ControlStream::Listener* listener_ = nullptr;
};

PeerListener::PeerListener(driver::EventLoop& loop, Trust trust, Events events)
    : loop_(loop), trust_(trust), events_(std::move(events)) {}

PeerListener::~PeerListener() = default;

absl::StatusOr<std::unique_ptr<PeerListener>> PeerListener::Open(driver::EventLoop& loop,
                                                                 const config::HostPort& address,
                                                                 Trust trust, Events events) {
  absl::StatusOr<base::UniqueFd> listener =
      driver::tcp::ListenOnAny(address.ip.ToString(), {address.port});
  if (!listener.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen for other daemons at ", address.ToString(),
                     ": the port is taken, or the address is not this host's; check the node's "
                     "ipaddr and port in the cluster description"));
  }
  setsockopt(listener->get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kUnacknowledgedLimitMs,
             sizeof(kUnacknowledgedLimitMs));
  std::unique_ptr<PeerListener> opened(new PeerListener(loop, trust, std::move(events)));
  ASSIGN_OR_RETURN(opened->acceptor_,
                   driver::Acceptor::Start(loop, *std::move(listener),
                                           [self = opened.get()](base::UniqueFd socket) {
                                             self->OnConnection(std::move(socket));
                                           }));
  return opened;
}

void PeerListener::OnConnection(base::UniqueFd socket) {
  const std::optional<config::IpAddress> source =
      config::IpAddress::Parse(driver::tcp::RemoteIpOf(socket.get()));
  if (!source) return;
  MakeRoom();
  const uint64_t id = ++last_visit_;
  visits_.emplace(id, std::make_shared<Visit>(*this, id, *source, std::move(socket)));
}

// Room is made at the cost of the address with the most callers waiting, so that a flood displaces
// only itself.
void PeerListener::MakeRoom() {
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
  visits_.at(ids.front())->Forget();
}

void PeerListener::OnCall(const std::string& connection, std::shared_ptr<ControlStream> call) {
  const auto id = visits_by_tag_.find(connection);
  if (id == visits_by_tag_.end())
    return call->Close(absl::UnavailableError("the connection is gone"));
  visits_.at(id->second)->OnCall(std::move(call));
}

void PeerListener::LogRefusal(const config::IpAddress& source, const absl::Status& reason) {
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
