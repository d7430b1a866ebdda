#include "daemon/handover/claim.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

Claim::Claim(Context context, Request request, Done done)
    : context_(std::move(context)),
      request_(std::move(request)),
      deadline_(context_.loop.Now() + request_.timeout),
      plan_(request_.terms, request_.table),
      done_(std::move(done)) {
  for (const uint32_t rank : plan_.Sources()) parts_.push_back({rank});
  unchecked_parts_ = unlanded_parts_ = parts_.size();
}

template <typename Argument>
auto Claim::Then(Part& part, void (Claim::*method)(Part&, const Argument&)) {
  return [&loop = context_.loop, weak = weak_from_this(), &part, method](const auto& argument) {
    loop.Post([weak, &part, method, value = Argument(argument)] {
      if (const std::shared_ptr<Claim> self = weak.lock()) (*self.*method)(part, value);
    });
  };
}

void Claim::Start() {
  absl::StatusOr<Extents> held = request_.table.ResolveAll(context_.session->space);
  if (!held.ok()) return Fail(parts_[0], held.status());
  held_ = *std::move(held);
  timer_ = context_.loop.After(request_.timeout, [this] { Expire(); });
  // Every source that can be reached is called, so that its offer ends if the claim fails.
  std::optional<std::pair<const Part*, absl::Status>> failure;
  for (Part& part : parts_) {
    const absl::Status called = Call(part);
    if (!called.ok() && !failure) failure.emplace(&part, called);
  }
  if (failure) Fail(*failure->first, failure->second);
}

absl::Status Claim::Call(Part& part) {
  const v1::ClaimTerms::Source& source = request_.terms.sources(static_cast<int>(part.rank));
  ASSIGN_OR_RETURN(
      std::shared_ptr<ChannelAccess> access,
      context_.channels->Find(request_.table.endpoint(), source.link() != 0,
                              source.link() != 0 ? source.link() : source.cluster_id()));
  const uint32_t outgoing = access->path.get() != context_.local_path ? 1 : 0;
  if (outgoing != 0) RETURN_IF_ERROR(context_.session->AdmitWork());
  context_.session->own_claims += outgoing;

  const v1::KvLayout& layout = request_.table.layouts()[0];
  v1::Call call;
  v1::Call::Claim& claim = *call.mutable_claim();
  claim.set_id(request_.id);
  claim.set_key(request_.terms.key());
  claim.set_keep(request_.terms.keep());
  claim.set_tp_size(layout.tp_size());
  claim.set_rank(layout.pp_rank() * layout.tp_size() + layout.tp_rank());
  claim.set_parts(plan_.RanksClaiming(part.rank));

  part.access = access;
  part.path = access->path;
  auto end = std::make_shared<TransferEnd>(
      Extents(), context_.session, std::move(access),
      [session = context_.session, outgoing,
       ended = Then(part, &Claim::OnCallEnded)](const absl::Status& result) {
        session->own_claims -= outgoing;
        ended(result);
      });
  part.call = end;
  part.path->Start({.action = Action::kCall,
                    .end = std::move(end),
                    .call = call.SerializeAsString(),
                    .on_reply = Then(part, &Claim::OnState)});
  return absl::OkStatus();
}

void Claim::OnState(Part& part, const std::string& reply) {
  if (outcome_) return;
  const auto state = std::make_shared<v1::OfferState>();
  if (!state->ParseFromString(reply))
    return Fail(part, absl::InternalError("the offer is malformed"));
  if (const absl::Status fits = plan_.Check(part.rank, *state); !fits.ok()) return Fail(part, fits);
  if (std::exchange(part.ready, state) != nullptr) return Continue(part);
  if (--unchecked_parts_ > 0) return;
  if (const absl::Status fits = CheckLayers(); !fits.ok()) return Fail(parts_.back(), fits);
  for (Part& each : parts_) Continue(each);
}

absl::Status Claim::CheckLayers() const {
  absl::InlinedVector<const v1::OfferState*, 8> states;
  for (const Part& part : parts_) states.push_back(part.ready.get());
  return plan_.CheckLayers(states);
}

void Claim::Continue(Part& part) {
  if (outcome_ || unchecked_parts_ > 0 || part.pulling || part.landed) return;
  if (part.asked != part.ready) {
    PullPlan plan = plan_.Next(part.rank, part.asked.get(), *part.ready);
    part.asked = part.ready;
    if (!plan.source.empty()) {
      if (const absl::Status started = Pull(part, std::move(plan)); !started.ok())
        Fail(part, started);
      return;
    }
  }
  part.landed = plan_.IsAll(part.rank, *part.asked);
  if (part.landed && --unlanded_parts_ == 0) Conclude(absl::OkStatus());
}

absl::Status Claim::Pull(Part& part, PullPlan plan) {
  part.pulling = true;
  std::shared_ptr<ChannelAccess> access = part.access.lock();
  // Without its channel the call has failed, and word of that is on its way.
  if (access == nullptr) return absl::OkStatus();
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - context_.loop.Now());
  TransferRequest pull{.action = Action::kPull,
                       .flags = request_.terms.checksum() ? ipc::Task::kChecksum : uint8_t{0},
                       .claim = request_.id,
                       .timeout = std::max(left, std::chrono::milliseconds(1))};
  pull.remote_selection = std::move(plan.source);
  ASSIGN_OR_RETURN(Extents extents,
                   request_.table.Resolve(context_.session->space, plan.destination));
  part.pull = pull.end = std::make_shared<TransferEnd>(
      std::move(extents), context_.session, std::move(access), Then(part, &Claim::OnPulled));
  pull.end->set_priority(request_.terms.priority());
  ++running_pulls_;
  part.path->Start(std::move(pull));
  return absl::OkStatus();
}

void Claim::OnPulled(Part& part, const absl::Status& result) {
  --running_pulls_;
  if (pull_failure_.empty()) pull_failure_ = std::string(result.message());
  if (outcome_) return ReportIfFenced();
  if (!result.ok()) return context_.loop.Now() >= deadline_ ? Expire() : Fail(part, result);
  part.pulling = false;
  Continue(part);
}

void Claim::OnCallEnded(Part& part, const absl::Status& result) {
  Fail(part, result.ok() ? absl::InternalError("the source ended the claim before it had landed")
                         : result);
}

const Claim::Part& Claim::Slowest() const {
  return *std::ranges::min_element(parts_, {}, [](const Part& part) {
    return std::tuple(part.ready != nullptr, part.landed, part.pulling);
  });
}

std::string Claim::SourceOf(const Part& part) const {
  return absl::StrCat("rank ", part.rank, ", cluster ",
                      request_.terms.sources(static_cast<int>(part.rank)).cluster_id());
}

std::string Claim::StateOf(const Part& part) {
  if (part.ready == nullptr) return "no offer under that key";
  return part.pulling ? "its bytes on their way" : AwaitedOf(*part.ready);
}

std::string Claim::Awaited() const {
  if (outcome_) return "it has failed, and waits for its transfers to let go";
  return absl::StrCat("waits for ", SourceOf(Slowest()), ", with ", StateOf(Slowest()));
}

void Claim::Expire() {
  Fail(Slowest(),
       absl::DeadlineExceededError(absl::StrCat("it has expired after ", request_.timeout.count(),
                                                " ms, with ", StateOf(Slowest()))));
}

void Claim::Cancel(const absl::Status& reason) {
  if (outcome_) return;
  absl::IsDeadlineExceeded(reason) ? Expire()
                                   : Conclude(absl::CancelledError("the claim was cancelled"));
}

void Claim::Sweep() {
  if (const absl::Status lost = held_.CheckHeld(); !lost.ok()) Fail(parts_[0], lost);
}

void Claim::Fail(const Part& part, const absl::Status& cause) {
  if (outcome_) return;
  // A cache that is not found has been taken away under the claim.
  Conclude({absl::IsNotFound(cause) ? absl::StatusCode::kCancelled : cause.code(),
            absl::StrCat("the claim of '", base::Printable(request_.terms.key()), "' from ",
                         SourceOf(part), ": ", cause.message())});
}

void Claim::Conclude(const absl::Status& outcome) {
  outcome_ = outcome;
  timer_ = {};
  held_ = {};
  // One source that is gone must not make the others think that this end is.
  const bool blames_peer = absl::IsAborted(outcome) || absl::IsUnavailable(outcome);
  const absl::Status notice = blames_peer ? absl::CancelledError(outcome.message()) : outcome;
  const absl::Status stop =
      absl::IsDeadlineExceeded(outcome)
          ? absl::DeadlineExceededError("the transfer ran past its claim's time-out")
          : CausedBy(absl::CancelledError("its claim has ended"), outcome);
  for (const Part& part : parts_) {
    if (part.pulling) part.path->Finish(part.pull, stop);
    if (part.path != nullptr) part.path->Finish(part.call, notice);
  }
  ReportIfFenced();
}

void Claim::ReportIfFenced() {
  if (running_pulls_ > 0) return;
  absl::Status outcome = *outcome_;
  if (!absl::StrContains(outcome.message(), pull_failure_)) {
    outcome = {outcome.code(), absl::StrCat(outcome.message(), " (", pull_failure_, ")")};
  }
  if (!outcome.ok()) return done_(outcome);
  const auto carrier =
      std::ranges::find_if(parts_, [](const Part& part) { return !part.ready->payload().empty(); });
  done_(carrier == parts_.end() ? std::string() : carrier->ready->payload());
}

}  // namespace npulink::daemon
