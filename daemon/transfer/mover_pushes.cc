// The mover's part in fencing a push that fails. Only the destination's daemon writes, so the
// source cannot stop it, and has to hear that it has stopped.

#include "daemon/transfer/mover.h"

#include "proto/ipc/push_fence.h"

namespace npulink::daemon {

// It reports when both the push's side and the mover have let go of it.
struct Mover::PushResult {
  ~PushResult() { done(confirmed ? failure : ipc::UnfencedPush(failure.message())); }

  Side::Done done;
  absl::Status failure;
  bool confirmed = false;
};

void Mover::AwaitDestination(uint64_t id, Side& side) {
  const auto result = std::make_shared<PushResult>();
  result->done =
      side.ReplaceDone([result](absl::Status failure) { result->failure = std::move(failure); });
  unconfirmed_[id] = {result,
                      loop_.After(ipc::kPushFenceTime, [this, id] { unconfirmed_.erase(id); })};
}

void Mover::OnDestinationFenced(uint64_t id) {
  if (const auto push = unconfirmed_.extract(id)) push.mapped().result->confirmed = true;
}

void Mover::EndPushedHere(uint64_t id, const absl::Status& failure) {
  Find(Role::kDestination, id)
      ->side->Revoke(failure, MakeFence(loop_, [weak = weak_from_this(), id, failure] {
                       if (const std::shared_ptr<Mover> self = weak.lock()) {
                         self->SendEnded(Role::kDestination, id, failure);
                       }
                     }));
  Drop(Role::kDestination, id, failure);
}

}  // namespace npulink::daemon
