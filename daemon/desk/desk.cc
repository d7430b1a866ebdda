#include "daemon/desk/desk.h"

#include <algorithm>
#include <utility>

#include "daemon/transfer/path.h"
#include "proto/ipc/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

absl::StatusOr<v1::Call> ParseCall(absl::string_view bytes) {
  v1::Call call;
  if (call.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return call;
  return absl::InvalidArgumentError("the call is malformed");
}

absl::StatusOr<v1::Reply> EmptyReply(const absl::Status& status) {
  RETURN_IF_ERROR(status);
  return v1::Reply();
}

absl::StatusOr<std::string> EncodeReply(const absl::StatusOr<v1::Reply>& reply) {
  RETURN_IF_ERROR(reply.status());
  return reply->SerializeAsString();
}

absl::Status UnknownCall() {
  return absl::UnimplementedError("this daemon knows no such call; upgrade it");
}

absl::Status ProcessGone() { return absl::AbortedError("the process at the other end has ended"); }

}  // namespace

absl::StatusOr<std::shared_ptr<Side>> Desk::Receive(const std::shared_ptr<Conduit>& conduit,
                                                    absl::string_view call, Replied replied) {
  ASSIGN_OR_RETURN(v1::Call parsed, ParseCall(call));
  Side::Done hang_up;
  if (parsed.has_claim()) {
    hang_up =
        [self = shared_from_this(),
         id = OfferTable::ClaimId(conduit->channel, parsed.claim().id())](absl::Status reason) {
          self->loop_.Post(
              [self, id, reason = std::move(reason)] { self->offers_.HangUp(id, reason); });
        };
  }
  loop_.Post([self = shared_from_this(),
              caller = Caller{conduit->endpoint, conduit->channel, conduit->path, conduit->memory},
              parsed = std::move(parsed), replied = std::move(replied)]() mutable {
    self->ServePeer(caller, parsed, [replied = std::move(replied)](const auto& reply) mutable {
      replied(EncodeReply(reply));
    });
  });
  return std::make_shared<Side>(Extents(), conduit->memory, conduit, std::move(hang_up));
}

void Desk::ServePeer(const Caller& caller, const v1::Call& call, Answer answer) {
  if (ring_ == nullptr) return answer(ProcessGone());
  switch (call.kind_case()) {
    case v1::Call::kClaim:
      return offers_.Claim(
          {caller.channel, call.claim().id()}, caller.endpoint, call.claim(),
          caller.memory->AdmitWork(),
          [weak = caller.path] {
            if (const std::shared_ptr<Path> path = weak.lock()) path->Sweep();
          },
          std::move(answer));
    case v1::Call::kWatch:
      return offers_.Watch({caller.channel, call.watch().claim()}, call.watch().layers(),
                           std::move(answer));
    case v1::Call::kFinish:
      return answer(EmptyReply(offers_.Finish({caller.channel, call.finish().claim()},
                                              FromOutcome(call.finish().outcome()))));
    case v1::Call::kNote:
      return answer(EmptyReply(notes_.Leave(ring_->notes, caller.endpoint, call.note())));
    case v1::Call::kLookUp:
      return answer(board_.LookUp(caller.endpoint, call.look_up().name()));
    case v1::Call::kConsume:
      return answer(
          EmptyReply(board_.Consume(caller.endpoint, call.consume(), ring_->consumed_labels)));
    default:
      return answer(UnknownCall());
  }
}

absl::StatusOr<std::string> Desk::Serve(uint32_t endpoint, absl::string_view call) {
  ASSIGN_OR_RETURN(const v1::Call parsed, ParseCall(call));
  switch (parsed.kind_case()) {
    case v1::Call::kAdvance:
      return EncodeReply(EmptyReply(offers_.Advance(parsed.advance())));
    case v1::Call::kPublish:
      return EncodeReply(EmptyReply(board_.Publish(endpoint, parsed.publish())));
    case v1::Call::kRetract:
      board_.Retract(endpoint, parsed.retract().name());
      return std::string();
    default:
      return UnknownCall();
  }
}

absl::StatusOr<std::shared_ptr<Side>> Desk::Grant(const std::shared_ptr<Conduit>& conduit,
                                                  absl::Span<const uint64_t> selection) const {
  ASSIGN_OR_RETURN(const std::vector<ipc::Part> parts, ipc::DecodeSelection(selection));
  const std::shared_ptr<const Offered> offered =
      parts.empty() ? nullptr : offers_.OfferedTo({conduit->channel, parts[0].header.cache});
  if (offered == nullptr) return absl::CancelledError("the claim is over");
  ASSIGN_OR_RETURN(Extents extents, offered->Resolve(parts));
  auto side = std::make_shared<Side>(std::move(extents), conduit->memory, conduit);
  side->set_offer(offered->side);
  return side;
}

void Desk::Republish(uint32_t endpoint, v1::Call::Label label) {
  loop_.Post([self = shared_from_this(), endpoint, label = std::move(label)] {
    self->board_.Publish(endpoint, label).IgnoreError();
  });
}

void Desk::Forget(uint32_t endpoint) {
  loop_.Post([self = shared_from_this(), endpoint] { self->board_.Forget(endpoint); });
}

void Desk::Close() {
  ring_ = nullptr;
  offers_.EndAll(ProcessGone());
}

}  // namespace npulink::daemon
