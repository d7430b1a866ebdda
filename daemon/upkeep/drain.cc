#include "daemon/upkeep/drain.h"

#include <algorithm>
#include <memory>

#include "daemon/desk/desk.h"
#include "daemon/log.h"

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
  if (fabric_.gate().state() == Gate::State::kShut) return;
  if (fabric_.gate().state() == Gate::State::kOpen) {
    began_ = now;
    grace_end_ = now + grace;
    fabric_.gate().Set(Gate::State::kClosing, node_id_);
  }
  grace_end_ = std::min(grace_end_, now + grace);
  WaitForQuiet();
}

void Drain::WaitForQuiet() {
  const driver::Clock::duration left = grace_end_ - control_.Now();
  if (left.count() <= 0) return Shut();
  fabric_.gate().TakeUse();
  const bool was_idle = Describe().transfers() == 0;
  next_look_ = control_.After(std::min(left, kQuietPeriod), [this, was_idle] {
    was_idle && !fabric_.gate().TakeUse() ? Shut() : WaitForQuiet();
  });
}

void Drain::Shut() {
  next_look_ = {};
  fabric_.gate().Set(Gate::State::kShut, node_id_);
  Log(Level::kInfo, "draining: new transfers and hand-overs are refused from now on");
  const Fence seen = MakeFence(control_, [] {});
  shutting_ = seen;
  for (const auto& loop : fabric_.loops()) loop->Post([seen] {});
}

void Drain::Undo() {
  next_look_ = {};
  fabric_.gate().Set(Gate::State::kOpen, node_id_);
}

v1::DrainInfo Drain::Describe() const {
  v1::DrainInfo info;
  const Gate::State gate = fabric_.gate().state();
  if (gate == Gate::State::kOpen) return info;
  const bool settled = shutting_.expired();
  info.set_seconds((control_.Now() - began_) / std::chrono::seconds(1));
  for (const auto& [id, entry] : sessions_.all()) {
    const ClientMemory& memory = *entry.session->owner().memory;
    info.set_claims(info.claims() + memory.own_claims + memory.desk->claim_count());
    info.set_offers(info.offers() + memory.desk->offer_count());
  }
  for (const auto& [name, tally] : fabric_.ledger().Tallies()) {
    tally.ForEachInFlight([&info](const Progress& transfer) {
      if (transfer.direction != Direction::kCopy) info.set_transfers(info.transfers() + 1);
    });
  }
  if (gate == Gate::State::kClosing) {
    info.set_stage(v1::DrainInfo::GRACE);
  } else {
    info.set_stage(settled && IsIdle(info) ? v1::DrainInfo::DRAINED : v1::DrainInfo::FINISHING);
  }
  return info;
}

}  // namespace npulink::daemon
