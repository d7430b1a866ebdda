// A peer's part in agreeing on a lane and opening it.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/peer/peer.h"
#include "daemon/process/log.h"
#include "driver/rails/multi_rail_lane.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kPlanTimeout{5};

}  // namespace

template <typename... Parameters>
auto Peer::OnControl(void (Peer::*method)(Parameters...)) {
  return [&control = context_.control, weak = weak_from_this(), attempt = plan_.attempt(),
          method](std::decay_t<Parameters>... arguments) {
    control.Post([weak, attempt, method, ... values = std::move(arguments)]() mutable {
      const std::shared_ptr<Peer> self = weak.lock();
      if (self == nullptr || self->state_ == State::kLost || self->plan_.attempt() != attempt)
        return;
      (*self.*method)(std::move(values)...);
    });
  };
}

void Peer::TryNextPlan() {
  v1::PeerMessage message;
  v1::LanePlan& plan = *message.mutable_lane_plan() = std::move(untried_.front());
  untried_.erase(untried_.begin());
  plan.set_attempt(plan_.attempt() + 1);
  plan.set_last(untried_.empty());
  stream_->Send(message);
  Allow(kPlanTimeout);
  Follow(plan);
}

void Peer::OnPlan(const v1::LanePlan& plan) {
  const auto& offered = plan.transport() == "roce" ? usable_.roce() : usable_.tcp();
  const auto is_valid = [&](const v1::LanePlan::Rail& rail) {
    return rail.caller_ip().empty() || (config::IpAddress::Parse(rail.caller_ip()) &&
                                        std::ranges::count(offered, rail.callee_ip()) != 0);
  };
  if (origin_ != Origin::kAccepted || ready() || plan.transport() == "shm" ||
      plan.rails().empty() || static_cast<size_t>(plan.rails_size()) > driver::kMaxRails ||
      !std::ranges::all_of(plan.rails(), is_valid)) {
    return Lose(absl::InternalError("its plan for the lane is malformed, or came too late"));
  }
  Follow(plan);
}

void Peer::Follow(const v1::LanePlan& plan) {
  plan_ = plan;
  if (Described() != nullptr && context_.topology.PrefersRoce(*Described()) &&
      transport() != "roce") {
    if (fallback().empty())
      plan_.set_fallback("the other node's description does not ask for RoCE");
    if (context_.strict_roce) {
      return Lose(absl::FailedPreconditionError(
          absl::StrCat("RoCE cannot be used (", fallback(), "), and node ",
                       context_.topology.local().node_id, " runs with --strict-roce")));
    }
  }
  if (!fallback().empty()) {
    Log(Level::kWarning, "node ", node_id_, " is routed over RoCE but gets TCP: ", fallback());
  }

  const bool dials = origin_ == Origin::kDialled;
  rails_.clear();
  for (const v1::LanePlan::Rail& planned : plan_.rails()) {
    DataPlane::Rail rail{planned.caller_ip(), planned.callee_ip()};
    if (!dials) std::swap(rail.local_ip, rail.remote_ip);
    // The caller may know this daemon by another address than the one that it listens on.
    if (!dials && rail.remote_ip.empty())
      rail.local_ip = context_.topology.listen_address()->ip.ToString();
    rail.report = std::make_shared<driver::RailReport>(
        [name = absl::StrCat("the rail ", dials ? "to " : "at ",
                             dials ? rail.remote_ip : rail.local_ip, ", with node ", node_id_,
                             ",")](const driver::RailReport::Health& health) {
          if (!health.up) return Log(Level::kWarning, name, " is down: ", health.reason);
          if (health.failures > 0) Log(Level::kInfo, name, " is up again");
        });
    rails_.push_back(std::move(rail));
  }
  OpenPath(
      context_.data_plane.RemoteLane(*path_, transport(), dials, rails_, context_.silence_limit));
}

void Peer::OpenPath(DataPath::MakeLane make_lane) {
  label_ = is_self() ? "local" : absl::StrCat(node_id_);
  if (Described() == nullptr && !address_.empty()) label_ = address_;
  path_->Open(std::move(make_lane), origin_ == Origin::kDialled,
              LaneStats(context_.data_plane.stats(), label_, transport()),
              {.described = OnControl(&Peer::OfferLane),
               .up = OnControl(&Peer::OnLaneUp),
               .down = OnControl(&Peer::OnLaneDown)});
}

TransferStats::RailName Peer::NameOf(const DataPlane::Rail& rail) const {
  const auto shown = [](const std::string& ip) { return ip.empty() ? "*" : ip; };
  return {label_, transport(), absl::StrCat(shown(rail.local_ip), "-", shown(rail.remote_ip))};
}

void Peer::OfferLane(std::string description) {
  v1::PeerMessage message;
  message.mutable_lane_offer()->set_attempt(plan_.attempt());
  message.mutable_lane_offer()->set_description(std::move(description));
  stream_->Send(std::move(message));
}

void Peer::OnLaneUp() {
  state_ = State::kReady;
  patience_ = {};
  untried_.clear();
  for (const DataPlane::Rail& rail : rails_)
    context_.data_plane.stats().Follow(NameOf(rail), rail.report);
  context_.observer.OnPeerReady(*this);
  if (!is_self()) Log(Level::kInfo, "met node ", node_id_, " at ", address_, " over ", transport());
  for (v1::PeerMessage& message : std::exchange(held_back_, {})) stream_->Send(std::move(message));
}

void Peer::OnLaneDown(const absl::Status& reason) {
  if (ready()) return Lose(reason, "the data network to the daemon");
  // Any other plan gives way to the next when its time is up.
  if (plan_.last() || is_self()) Lose(reason);
}

}  // namespace npulink::daemon
