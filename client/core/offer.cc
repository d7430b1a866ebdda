#include "client/core/offer.h"

#include <atomic>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/core/attachment.h"
#include "client/core/calls.h"
#include "client/core/fork_guard.h"
#include "client/core/head_plan.h"
#include "proto/ipc/status_macros.h"

namespace npulink {
namespace internal {
namespace {

class OfferOperation : public TaskOperation {
 public:
  OfferOperation(std::weak_ptr<Attachment> attachment, uint32_t endpoint, uint32_t layers)
      : TaskOperation(std::move(attachment)), endpoint_(endpoint), layers_(layers) {}

  uint64_t id() const { return id_; }

  absl::Status CheckReady(uint32_t layers) const {
    if (layers <= layers_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the offer has ", layers_, " layers, so ", layers, " cannot be ready"));
  }

  // kNotFound if the offer has ended.
  absl::Status Advance(uint32_t layers, std::chrono::milliseconds timeout) const {
    const std::shared_ptr<Attachment> session = attachment();
    if (session == nullptr) return absl::NotFoundError("the session has ended");
    v1::Call call;
    call.mutable_advance()->set_offer(id_);
    call.mutable_advance()->set_layers(layers);
    return CallDesk(session->tasks(), endpoint_, std::nullopt, call, timeout).status();
  }

 private:
  static inline std::atomic<uint64_t> newest_id_ = 0;

  const uint64_t id_ = ++newest_id_;
  const uint32_t endpoint_;
  const uint32_t layers_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<OperationState>> StartOffer(
    const std::shared_ptr<Attachment>& attachment, uint32_t endpoint, const OfferOptions& options) {
  RETURN_IF_ERROR(
      CheckHandOver(options.key, options.caches, options.blocks, attachment->regions(), endpoint));
  if (options.lease.count() <= 0) return absl::InvalidArgumentError("lease must be positive");
  ASSIGN_OR_RETURN(const std::chrono::milliseconds lease, CheckTimeout(options.lease));
  const uint32_t layers = options.caches[0].layout.layers;
  const uint32_t ready = options.ready_layers.value_or(layers);
  const auto offer = std::make_shared<OfferOperation>(attachment, endpoint, layers);
  RETURN_IF_ERROR(offer->CheckReady(ready));

  std::vector<Blocks> selection;
  selection.reserve(options.caches.size());
  for (const auto& [id, layout] : options.caches) {
    selection.push_back({.cache = id,
                         .tensor_count = layers * layout.tensors_per_layer,
                         .indices = options.blocks,
                         .length = BlockBytes(layout),
                         .all_tensors = true,
                         .whole_blocks = true});
  }
  v1::OfferTerms terms;
  terms.set_id(offer->id());
  terms.set_key(options.key);
  terms.set_layers(layers);
  terms.set_description(Describe(options).SerializeAsString());
  const std::string message = terms.SerializeAsString();
  RETURN_IF_ERROR(offer->Start(attachment->watcher(),
                               {.kind = ipc::TaskKind::kOffer,
                                .endpoint = endpoint,
                                .source = Selection(absl::MakeConstSpan(selection)),
                                .destination = absl::string_view(message)},
                               Clock::now() + lease, Tasks::Entry::kLasting));

  // The answer also shows whether the daemon has taken the offer.
  const absl::Status advanced = offer->Advance(ready, std::min(lease, kControlTimeout));
  if (advanced.ok()) return offer;
  const bool expired = absl::IsDeadlineExceeded(advanced) && lease <= kControlTimeout;
  if (!absl::IsNotFound(advanced) && !expired) offer->Stop(attachment->watcher());
  if (attachment->watcher().InStep()) return offer;
  absl::Status result = offer->Await(std::nullopt).value_or(advanced);
  if (absl::IsAlreadyExists(result) || absl::IsInvalidArgument(result)) return result;
  return offer;
}

}  // namespace internal

absl::Status Offer::SetReady(uint32_t layers) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  auto& offer = static_cast<internal::OfferOperation&>(state());
  RETURN_IF_ERROR(offer.CheckReady(layers));
  if (offer.Await(internal::Deadline())) return absl::OkStatus();
  absl::Status result = offer.Advance(layers, internal::kControlTimeout);
  return absl::IsNotFound(result) ? absl::OkStatus() : result;
}

}  // namespace npulink
