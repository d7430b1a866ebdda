#include "client/cli/harness/worker.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "acl/acl.h"
#include "client/cli/harness/vendor_status.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

absl::StatusOr<Party> NewParty(const Briefing& briefing, Side side, Wire peer) {
  const auto& [scenario, ips] = briefing;
  RETURN_IF_ERROR(FromVendor(aclrtSetDevice(Scenario::DeviceOf(side))));
  ASSIGN_OR_RETURN(Pool pool, Pool::Create(scenario.workload, side, scenario.memory));
  return Party{scenario,
               side,
               std::move(pool),
               std::move(peer),
               {std::string(ips[0].view()), std::string(ips[1].view())}};
}

class Worker {
 public:
  Worker(Party& party, absl::Span<const Contender> contenders)
      : party_(party), contenders_(contenders) {}

  Reply Obey(const Order& order) {
    const std::string name(order.contender.view());
    const BlockTable table = BlockTable::ForRun(party_.scenario.workload, order.run);
    const bool decode = party_.side == Side::kDecode;
    switch (order.step) {
      case Order::Step::kOpen:
        return Reply(Open(name));
      case Order::Step::kLink:
        return Timed([&] { return movers_.at(name)->Link(); });
      case Order::Step::kMove:
        party_.scenario.operation = order.operation;
        return Timed([&] { return movers_.at(name)->Move(table); });
      case Order::Step::kCheckDestination:
        return decode ? Reply(PoolOf(name).CheckAndRestore(table)) : Reply();
      case Order::Step::kCheckSource:
        return decode ? Reply() : Reply(PoolOf(name).CheckAndRestore({}));
      case Order::Step::kUnlink:
        return Timed([&] { return movers_.at(name)->Unlink(); });
    }
    return Reply(absl::InternalError("the order is unknown"));
  }

 private:
  const Pool& PoolOf(const std::string& name) const {
    const Pool* const own = movers_.at(name)->own_pool();
    return own != nullptr ? *own : party_.pool;
  }

  absl::Status Open(const std::string& name) {
    const auto* const found = std::ranges::find(contenders_, name, &Contender::name);
    if (found == contenders_.end()) return absl::NotFoundError("there is no contender " + name);
    ASSIGN_OR_RETURN(movers_[name], found->open(party_));
    return absl::OkStatus();
  }

  // The clock starts when both parties are ready.
  Reply Timed(absl::FunctionRef<absl::Status()> work) const {
    absl::Status status = party_.peer.Send(true);
    if (status.ok()) status = party_.peer.Receive<bool>().status();
    const auto start = std::chrono::steady_clock::now();
    if (status.ok()) status = work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    Reply reply(status);
    reply.seconds = taken.count();
    return reply;
  }

  Party& party_;
  absl::Span<const Contender> contenders_;
  std::map<std::string, std::unique_ptr<Mover>> movers_;
};

}  // namespace

absl::Status RunWorker(Side side, const Wire& parent, Wire peer,
                       absl::Span<const Contender> contenders) {
  ASSIGN_OR_RETURN(const auto briefing, parent.Receive<Briefing>());
  absl::StatusOr<Party> party = NewParty(briefing, side, std::move(peer));
  RETURN_IF_ERROR(parent.Send(Reply(party.status())));
  // To end now would look like a crash.
  if (!party.ok()) return parent.Receive<Order>().status();
  Worker worker(*party, contenders);
  while (true) {
    const absl::StatusOr<Order> order = parent.Receive<Order>();
    // The parent hangs up to stop it, and does not wait for this reply if the other worker failed.
    if (!order.ok() || !parent.Send(worker.Obey(*order)).ok()) return absl::OkStatus();
  }
}

}  // namespace npulink::harness
