// The claiming end of a hand-over.
//
// At each source it opens a Claim call, which lasts, and learns what is offered. Once every offer
// has passed its check, it pulls the layers as they become ready. When all parts have landed, it
// finishes the calls. After any failure it cancels every task, and ends when the last has.

#ifndef NPULINK_CLIENT_CORE_CLAIM_H_
#define NPULINK_CLIENT_CORE_CLAIM_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "client/core/head_plan.h"
#include "client/core/operation_state.h"
#include "npulink/hand_over.h"

namespace npulink::internal {

absl::StatusOr<std::shared_ptr<OperationState>> StartClaim(
    const std::shared_ptr<Attachment>& attachment, uint32_t endpoint, const ClaimOptions& options);

// It does no I/O of its own.
class Claim : public OperationState, public std::enable_shared_from_this<Claim> {
 public:
  struct Terms {
    // They have passed the checks of head_plan.h.
    ClaimOptions options;
    // New in the session.
    uint64_t id = 0;
    uint32_t endpoint = 0;
    uint64_t newest_region = 0;
    Deadline deadline;
  };

  // `tasks` is used only from here, from Stop and from its own steps.
  Claim(std::weak_ptr<Attachment> attachment, Tasks& tasks, Terms terms);

  // After an error, nothing was started.
  absl::Status Begin();
  void Stop(Tasks& tasks) override;

 private:
  struct Part {
    uint32_t rank = 0;
    std::vector<Slice> slices;
    bool checked = false;
    uint32_t ready_layers = 0;
    uint32_t landed_layers = 0;
  };

  // Gets the reply of a task that has succeeded, while the claim is still open.
  using Next = absl::Status (Claim::*)(Part&, const v1::Reply&);

  // These need the lock.
  absl::Status Start(Part& part, Transfer transfer, Tasks::Entry entry, Next next);
  absl::Status Ask(Part& part, const v1::Call& call, Next next);
  absl::Status Open(Part& part);
  absl::Status Watch(Part& part, uint32_t layers, Next next);
  absl::Status Pull(Part& part);
  absl::Status Continue(Part& part);
  absl::Status Finish(Part& part, const absl::Status& result);
  void Fail(const absl::Status& reason);
  absl::Status Explain(const Part& part, const absl::Status& failure) const;

  absl::Status OnClosed(Part& part, const v1::Reply& reply);
  absl::Status OnOffered(Part& part, const v1::Reply& reply);
  absl::Status OnReady(Part& part, const v1::Reply& reply);
  absl::Status OnPulled(Part& part, const v1::Reply& reply);

  void OnTaskEnded(const uint64_t& task, Part& part, Next next,
                   const absl::StatusOr<std::string>& reply);

  Tasks& tasks_;
  const Terms terms_;
  const KvLayout& layout_ = terms_.options.caches[0].layout;

  std::mutex mutex_;  // Guards the rest.
  std::vector<Part> parts_;
  size_t unchecked_parts_ = 0;
  size_t unlanded_parts_ = 0;
  std::set<uint64_t> running_;
  // It is reported when no task is running.
  std::optional<absl::Status> outcome_;
  // What the first pull to fail said, which has its transfer id.
  std::string pull_failure_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CLAIM_H_
