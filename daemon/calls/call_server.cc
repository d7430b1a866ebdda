#include "daemon/calls/call_server.h"

#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

absl::StatusOr<v1::Call> ParseCall(absl::string_view bytes) {
  v1::Call call;
  if (call.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return call;
  return absl::InvalidArgumentError("the call is malformed");
}

absl::Status UnknownCall() { return absl::InvalidArgumentError("there is no such call"); }

absl::Status ProcessGone() { return absl::AbortedError("the process at the other end has ended"); }

}  // namespace

absl::StatusOr<std::shared_ptr<TransferEnd>> CallServer::Receive(
    const std::shared_ptr<ChannelAccess>& access, absl::string_view call, Respond respond) {
  ASSIGN_OR_RETURN(v1::Call parsed, ParseCall(call));
  TransferEnd::Done hang_up;
  if (parsed.has_claim()) {
    hang_up = [self = shared_from_this(),
               id =
                   OfferTable::ClaimId(access->channel, parsed.claim().id())](absl::Status result) {
      self->loop_.Post(
          [self, id, result = std::move(result)] { self->offers_.HangUp(id, result); });
    };
  }
  const uint64_t reservation = parsed.has_reserve() ? ++newest_reservation_ : 0;
  if (reservation != 0) {
    hang_up = [self = shared_from_this(), id = OfferTable::ClaimId(access->channel, reservation),
               endpoint = access->endpoint,
               key = parsed.reserve()](const absl::Status& /*result*/) {
      self->loop_.Post([self, id, endpoint, key] { self->offers_.Unreserve(id, endpoint, key); });
    };
  }
  loop_.Post([this, self = shared_from_this(), reservation,
              caller = Caller{access->endpoint, access->channel, access->session},
              parsed = std::move(parsed), respond = std::move(respond)]() mutable {
    if (ring_ == nullptr) return respond(ProcessGone(), ReplyKind::kLast);
    if (parsed.has_claim()) return ServeClaim(caller, parsed.claim(), std::move(respond));
    // An offer that was submitted before this call came is to be met by it.
    if (reservation != 0 || parsed.has_release()) take_tasks_();
    if (reservation != 0)
      return offers_.Reserve({caller.channel, reservation}, caller.endpoint, parsed.reserve(),
                             std::move(respond));
    const absl::StatusOr<v1::Reply> reply = ServePeer(caller, parsed);
    reply.ok() ? respond(reply->SerializeAsString(), ReplyKind::kLast)
               : respond(reply.status(), ReplyKind::kLast);
  });
  return std::make_shared<TransferEnd>(Extents(), access->session, access, std::move(hang_up));
}

void CallServer::ServeClaim(const Caller& caller, const v1::Call::Claim& claim, Respond respond) {
  if (!offers_.IsOffered(caller.endpoint, claim.key())) take_tasks_();
  offers_.Claim({caller.channel, claim.id()}, caller.endpoint, claim, caller.session->AdmitWork(),
                std::move(respond));
}

absl::StatusOr<v1::Reply> CallServer::ServePeer(const Caller& caller, const v1::Call& call) {
  const uint32_t endpoint = caller.endpoint;
  switch (call.kind_case()) {
    case v1::Call::kNote:
      RETURN_IF_ERROR(notes_.Leave(ring_->notes, endpoint, call.note()));
      return v1::Reply();
    case v1::Call::kRelease:
      offers_.Release(caller.channel, endpoint, call.release());
      return v1::Reply();
    case v1::Call::kLookUp:
      return labels_.LookUp(endpoint, call.look_up().name());
    case v1::Call::kConsume:
      RETURN_IF_ERROR(labels_.Consume(endpoint, call.consume(), ring_->consumed_labels));
      return v1::Reply();
    default:
      return UnknownCall();
  }
}

absl::Status CallServer::Serve(uint32_t endpoint, absl::string_view call) {
  ASSIGN_OR_RETURN(const v1::Call parsed, ParseCall(call));
  switch (parsed.kind_case()) {
    case v1::Call::kAdvance:
      return offers_.Advance(parsed.advance());
    case v1::Call::kReject:
      offers_.Reject(endpoint, parsed.reject());
      return absl::OkStatus();
    case v1::Call::kPublish:
      return labels_.Publish(endpoint, parsed.publish());
    case v1::Call::kRetract:
      labels_.Retract(endpoint, parsed.retract().name());
      return absl::OkStatus();
    default:
      return UnknownCall();
  }
}

absl::StatusOr<std::shared_ptr<TransferEnd>> CallServer::GrantToClaim(
    const std::shared_ptr<ChannelAccess>& access, uint64_t claim,
    absl::Span<const uint64_t> selection) const {
  const std::shared_ptr<OfferedBlocks> blocks = offers_.OfferedTo({access->channel, claim});
  return blocks == nullptr ? ClaimIsOver() : blocks->Grant(access, selection);
}

void CallServer::Republish(uint32_t endpoint, v1::Call::Label label) {
  loop_.Post([self = shared_from_this(), endpoint, label = std::move(label)] {
    self->labels_.Publish(endpoint, label).IgnoreError();
  });
}

void CallServer::Forget(uint32_t endpoint) {
  loop_.Post([self = shared_from_this(), endpoint] { self->labels_.Forget(endpoint); });
}

void CallServer::Close() {
  ring_ = nullptr;
  offers_.EndAll(ProcessGone());
}

}  // namespace npulink::daemon
