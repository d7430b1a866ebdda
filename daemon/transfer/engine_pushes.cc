// This part of the transfer engine fences a push that fails. Only the destination's daemon writes,
// so the source cannot stop it, and has to hear that it has stopped.

#include "daemon/transfer/transfer_engine.h"

#include "proto/ipc/push_fence.h"

namespace npulink::daemon {

// It reports when both the push's end and the engine have let go of it.
struct TransferEngine::PushResult {
  ~PushResult() { done(confirmed ? failure : ipc::UnfencedPush(failure.message())); }

  TransferEnd::Done done;
  absl::Status failure;
  bool confirmed = false;
};

void TransferEngine::AwaitDestination(uint64_t id, TransferEnd& end) {
  const auto result = std::make_shared<PushResult>();
  result->done =
      end.ReplaceDone([result](absl::Status failure) { result->failure = std::move(failure); });
  unconfirmed_[id] = {result,
                      loop_.After(ipc::kPushFenceTime, [this, id] { unconfirmed_.erase(id); })};
}

void TransferEngine::OnDestinationFenced(uint64_t id) {
  if (const auto push = unconfirmed_.extract(id)) push.mapped().result->confirmed = true;
}

void TransferEngine::EndPushedHere(uint64_t id, const absl::Status& failure) {
  Find(Role::kDestination, id)
      ->end->Revoke(failure, MakeFence(loop_, [weak = weak_from_this(), id, failure] {
                      if (const std::shared_ptr<TransferEngine> self = weak.lock()) {
                        self->SendEnded(Role::kDestination, id, failure);
                      }
                    }));
  Drop(Role::kDestination, id, failure);
}

}  // namespace npulink::daemon
