#include "daemon/admin/drain.h"

#include <algorithm>
#include <memory>

#include "daemon/calls/call_server.h"
#include "daemon/process/log.h"

namespace npulink::daemon {
namespace {

// Longer than the pause between two transfers of one request.
constexpr driver::Clock::duration kQuietPeriod = std::chrono::milliseconds(250);

bool IsIdle(const v1::DrainInfo& info) {
  return info.transfers() == 0 && info.offers() == 0 && info.claims() == 0;
}

}  // namespace

void Drain::Begin(std::chrono::milliseconds grace) {
  const driver::Clock::time_point now = control_.Now();
  if (data_plane_.drain_state().state() == DrainState::State::kShut) return;
  if (data_plane_.drain_state().state() == DrainState::State::kOpen) {
    began_ = now;
    grace_end_ = now + grace;
    data_plane_.drain_state().Set(DrainState::State::kClosing, node_id_);
  }
  grace_end_ = std::min(grace_end_, now + grace);
  WaitForQuiet();
}

void Drain::WaitForQuiet() {
  const driver::Clock::duration left = grace_end_ - control_.Now();
  if (left.count() <= 0) return Shut();
  data_plane_.drain_state().TakeUse();
  const bool was_idle = Describe().transfers() == 0;
  next_look_ = control_.After(std::min(left, kQuietPeriod), [this, was_idle] {
    was_idle && !data_plane_.drain_state().TakeUse() ? Shut() : WaitForQuiet();
  });
}

void Drain::Shut() {
  next_look_ = {};
  data_plane_.drain_state().Set(DrainState::State::kShut, node_id_);
  Log(Level::kInfo, "draining: new transfers and hand-overs are refused from now on");
  const Fence seen = MakeFence(control_, [] {});
  shutting_ = seen;
  for (const auto& loop : data_plane_.loops()) loop->Post([seen] {});
}

void Drain::Undo() {
  next_look_ = {};
  data_plane_.drain_state().Set(DrainState::State::kOpen, node_id_);
}

v1::DrainInfo Drain::Describe() const {
  v1::DrainInfo info;
  const DrainState::State drain_state = data_plane_.drain_state().state();
  if (drain_state == DrainState::State::kOpen) return info;
  const bool settled = shutting_.expired();
  info.set_seconds((control_.Now() - began_) / std::chrono::seconds(1));
  for (const auto& [id, entry] : sessions_.all()) {
    const Session& session = *entry.session;
    info.set_claims(info.claims() + session.owner().resources->own_claims +
                    session.calls().claim_count());
    info.set_offers(info.offers() + session.calls().offer_count());
  }
  for (const auto& [name, peer_stats] : data_plane_.stats().AllPeerStats()) {
    peer_stats.ForEachInFlight([&info](const Progress& transfer) {
      if (transfer.direction != Direction::kCopy) info.set_transfers(info.transfers() + 1);
    });
  }
  if (drain_state == DrainState::State::kClosing) {
    info.set_stage(v1::DrainInfo::GRACE);
  } else {
    info.set_stage(settled && IsIdle(info) ? v1::DrainInfo::DRAINED : v1::DrainInfo::FINISHING);
  }
  return info;
}

}  // namespace npulink::daemon
