#include "client/cli/hardware/party.h"

#include <chrono>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::hardware {
namespace {

using std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::seconds kHandOverPatience{100};
constexpr std::chrono::milliseconds kLateBytesPatience{300};

struct PartySetup {
  harness::FixedText<128> socket;
  harness::FixedText<64> name;
  uint32_t id = 0;
  int device = 0;
  MemoryKind kind{};
  Shape shape;
};

}  // namespace

struct Party::Order {
  enum class Step : uint8_t { kOffer, kClaim, kAwait, kAwaitOrLose, kCancel };

  Step step{};
  // It makes the key, and shuffles the blocks.
  uint32_t round = 0;
  uint32_t source = 0;
  harness::FixedText<64> source_name;
  bool checksum = false;
};

namespace {

// A cache is filled from its party's id.
class PartyWorker {
 public:
  PartyWorker(const driver::VendorAcl& acl, const PartySetup& setup)
      : acl_(acl), setup_(setup), cache_(acl, setup.kind, setup.shape) {}

  absl::Status Open() {
    RETURN_IF_ERROR(acl_.set_device(setup_.device));
    ASSIGN_OR_RETURN(const Session session, Session::Attach(std::string(setup_.socket.view())));
    ASSIGN_OR_RETURN(endpoint_, Endpoint::Open(session, {setup_.device, setup_.id,
                                                         std::string(setup_.name.view())}));
    ASSIGN_OR_RETURN(caches_, cache_.AllocateAndRegister(session, *endpoint_, setup_.device));
    return cache_.Fill(setup_.id);
  }

  absl::Status Follow(const Party::Order& order, double& seconds) {
    using enum Party::Order::Step;
    if (order.step == kOffer) {
      return endpoint_
          ->StartOffer({absl::StrCat(order.round), caches_, setup_.shape.Blocks(order.round),
                        kHandOverPatience})
          .status();
    }
    if (order.step == kClaim) return Claim(order);
    if (!claim_) return absl::InternalError("nothing was claimed");
    const absl::Status result = order.step == kCancel ? claim_->Cancel() : claim_->Wait();
    seconds = Seconds(steady_clock::now() - began_).count();
    if (result.ok())
      RETURN_IF_ERROR(cache_.Check(setup_.id, claimed_.source, setup_.shape.Blocks(claimed_.round),
                                   Destination()));
    if (order.step == kAwait || absl::IsDataLoss(result) || absl::IsDeadlineExceeded(result))
      RETURN_IF_ERROR(result);
    RETURN_IF_ERROR(cache_.Fill(setup_.id));
    if (result.ok()) return absl::OkStatus();
    std::this_thread::sleep_for(kLateBytesPatience);
    return cache_.Check(setup_.id, 0, {}, {});
  }

 private:
  std::vector<uint64_t> Destination() const { return setup_.shape.Blocks(~claimed_.round); }

  absl::Status Claim(const Party::Order& order) {
    if (linked_.insert(order.source).second) {
      RETURN_IF_ERROR(
          endpoint_
              ->Link({{order.source, std::string(order.source_name.view())}}, kHandOverPatience)
              .at(0));
    }
    claimed_ = order;
    began_ = steady_clock::now();
    ASSIGN_OR_RETURN(claim_, endpoint_->StartClaim({.key = absl::StrCat(order.round),
                                                    .sources = {order.source},
                                                    .caches = caches_,
                                                    .blocks = Destination(),
                                                    .timeout = kHandOverPatience,
                                                    .checksum = order.checksum}));
    return absl::OkStatus();
  }

  const driver::VendorAcl& acl_;
  const PartySetup setup_;
  CardCache cache_;
  std::unique_ptr<Endpoint> endpoint_;
  std::vector<KvCache> caches_;
  std::set<uint32_t> linked_;
  Party::Order claimed_;
  std::optional<Operation> claim_;
  steady_clock::time_point began_;
};

}  // namespace

absl::Status RunParty(const harness::Wire& parent) {
  ASSIGN_OR_RETURN(const auto setup, parent.Receive<PartySetup>());
  ASSIGN_OR_RETURN(const driver::VendorAcl* const acl, driver::VendorAcl::Get());
  PartyWorker worker(*acl, setup);
  RETURN_IF_ERROR(parent.Send(harness::Reply(worker.Open())));
  while (true) {
    ASSIGN_OR_RETURN(const auto order, parent.Receive<Party::Order>());
    double seconds = 0;
    harness::Reply reply(worker.Follow(order, seconds));
    reply.seconds = seconds;
    RETURN_IF_ERROR(parent.Send(reply));
  }
}

absl::StatusOr<std::unique_ptr<Party>> Party::Start(const Options& options) {
  static uint32_t last_id = 0;
  std::unique_ptr<Party> party(new Party);
  party->id_ = ++last_id;
  party->name_ = absl::StrCat(options.ip, ":", party->id_);
  ASSIGN_OR_RETURN(
      party->process_,
      harness::Process::Spawn({.name = absl::StrCat("the process on device ", options.device),
                               .command = options.command}));
  RETURN_IF_ERROR(party->process_->wire().Send(
      PartySetup{harness::FixedText<128>(options.socket), harness::FixedText<64>(party->name_),
                 party->id_, options.device, options.kind, options.shape}));
  RETURN_IF_ERROR(harness::Process::Replies({party->process_.get()}).status());
  return party;
}

absl::StatusOr<double> Party::Ask(const Order& order) {
  RETURN_IF_ERROR(process_->wire().Send(order));
  ASSIGN_OR_RETURN(const auto replies, harness::Process::Replies({process_.get()}));
  return replies.front().seconds;
}

absl::Status Party::Begin(Party& source, bool checksum) {
  static uint32_t last_round = 0;
  RETURN_IF_ERROR(source.Ask({Order::Step::kOffer, ++last_round}).status());
  return Ask({Order::Step::kClaim, last_round, source.id_, harness::FixedText<64>(source.name_),
              checksum})
      .status();
}

absl::StatusOr<double> Party::Take(Party& source, bool checksum) {
  RETURN_IF_ERROR(Begin(source, checksum));
  return Ask({Order::Step::kAwait});
}

absl::Status Party::TakeWhileKilling(std::unique_ptr<Party> victim, double delay, Party& bystander,
                                     Party& taker) {
  RETURN_IF_ERROR(taker.Begin(bystander, false));
  RETURN_IF_ERROR(Begin(*victim, false));
  std::this_thread::sleep_for(Seconds(delay));
  victim.reset();
  RETURN_IF_ERROR(Ask({Order::Step::kAwaitOrLose}).status());
  RETURN_IF_ERROR(taker.Ask({Order::Step::kAwait}).status());
  return Take(bystander).status();
}

absl::Status Party::Cancel(Party& source, double delay) {
  RETURN_IF_ERROR(Begin(source, false));
  std::this_thread::sleep_for(Seconds(delay));
  return Ask({Order::Step::kCancel}).status();
}

}  // namespace npulink::hardware
