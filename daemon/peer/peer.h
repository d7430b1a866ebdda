// Another daemon, or this one itself, from the first word between them until either is lost.

#ifndef NPULINK_DAEMON_PEER_PEER_H_
#define NPULINK_DAEMON_PEER_PEER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/peer/control_stream.h"
#include "daemon/peer/topology.h"
#include "daemon/transfer/data_plane.h"
#include "driver/runtime/heartbeat.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Peer : public std::enable_shared_from_this<Peer>, private ControlStream::Listener {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // It has said who it is.
    virtual void OnPeerMet(Peer& /*peer*/) {}
    // Its lane is up. Only the peer table hears of this.
    virtual void OnPeerReady(Peer& /*peer*/) {}
    virtual void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) = 0;
    // Final. Meeting the same daemon again makes a new Peer.
    virtual void OnPeerLost(Peer& /*peer*/, const absl::Status& /*reason*/) {}
  };

  struct Context {
    driver::Executor& control;
    DataPlane& data_plane;
    const Topology& topology;
    Observer& observer;
    uint64_t boot;
    // With this, a peer is refused where the description asks for RoCE and only TCP works.
    bool strict_roce;
    // A peer that is silent for this long is lost.
    std::chrono::milliseconds silence_limit;
  };

  enum class Origin : uint8_t { kSelf, kDialled, kAccepted };

  // `address` is given if this daemon dialled it.
  static std::shared_ptr<Peer> Start(const Context& context, std::shared_ptr<ControlStream> stream,
                                     Origin origin, std::optional<config::HostPort> address);

  // The message is held back until the lane is up, so that no channel is ready without one. Dropped
  // once lost.
  void Send(v1::PeerMessage message);
  // `lost` is what the error blames.
  void Lose(const absl::Status& reason, absl::string_view lost = "the daemon");

  // This daemon's greeting.
  v1::PeerMessage NewHello() const;
  // This may be called only until it is lost.
  const Proof& proof() const { return stream_->proof(); }

  // This says whether it has said who it is, and is not lost.
  bool met() const { return state_ == State::kOpeningLane || ready(); }
  bool ready() const { return state_ == State::kReady; }
  bool is_self() const { return origin_ == Origin::kSelf; }
  const std::shared_ptr<DataPath>& path() const { return path_; }
  // The result is empty if it takes no calls.
  const std::string& address() const { return address_; }
  // The result is what it said of itself. The id has been checked against the connection.
  int node_id() const { return node_id_; }
  uint64_t boot() const { return boot_; }
  const std::string& release() const { return release_; }
  const std::string& transport() const { return plan_.transport(); }
  // This says why the transport is not the one that the cluster description asks for; else empty.
  const std::string& fallback() const { return plan_.fallback(); }
  const std::vector<DataPlane::Rail>& rails() const { return rails_; }
  // The result is what metrics and logs call it: "local", its node id, or its address if it is not
  // described.
  const std::string& label() const { return label_; }
  TransferStats::RailName NameOf(const DataPlane::Rail& rail) const;

  // An error says why there may be no channel between the two.
  absl::StatusOr<config::Route> RouteTo(int local_device, int remote_device) const;

 private:
  enum class State : uint8_t { kGreeting, kOpeningLane, kReady, kLost };

  Peer(const Context& context, std::shared_ptr<ControlStream> stream, Origin origin)
      : context_(context),
        stream_(std::move(stream)),
        origin_(origin),
        path_(context.data_plane.AddPath()) {}

  void OnMessage(const v1::PeerMessage& message) override;
  void OnClosed(const absl::Status& reason) override { Lose(reason); }
  // The result is null if the cluster description does not have it.
  const config::Node* Described() const;
  // This sets the time for the present step of the meeting.
  void Allow(std::chrono::seconds time);
  void SendHello();
  void OnHello(const v1::Hello& hello);
  void StartHeartbeat(const v1::Hello& hello);
  void TryNextPlan();
  void OnPlan(const v1::LanePlan& plan);
  void Follow(const v1::LanePlan& plan);
  void OpenPath(DataPath::MakeLane make_lane);
  void OfferLane(std::string description);
  void OnLaneUp();
  void OnLaneDown(const absl::Status& reason);

  // For another thread, this calls the method on the control loop, unless the peer is lost by then
  // or follows another plan.
  template <typename... Parameters>
  auto OnControl(void (Peer::*method)(Parameters...));

  const Context context_;
  std::shared_ptr<ControlStream> stream_;
  const Origin origin_;
  State state_ = State::kGreeting;
  driver::Timer patience_;
  std::optional<driver::Heartbeat> heartbeat_;
  std::vector<v1::PeerMessage> held_back_;

  const std::shared_ptr<DataPath> path_;
  // This is what the daemon that was called has offered, and what the caller has yet to try.
  v1::Addresses usable_;
  std::vector<v1::LanePlan> untried_;
  v1::LanePlan plan_;
  std::vector<DataPlane::Rail> rails_;

  std::string label_;
  std::string address_;
  int node_id_ = -1;
  uint64_t boot_ = 0;
  std::string release_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_PEER_H_
