// The claiming end of a hand-over.
//
// A claim calls each of its sources, which tell it what they offer and how much of that is ready.
// Once every offer has passed its check, it pulls the blocks as they become ready. When all parts
// have landed, it finishes the calls. After any failure it ends them all, and reports when its
// pulls have let go of the memory.

#ifndef NPULINK_DAEMON_HANDOVER_CLAIM_H_
#define NPULINK_DAEMON_HANDOVER_CLAIM_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/handover/claim_plan.h"
#include "daemon/transfer/data_path.h"

namespace npulink::daemon {

// A claim lives on its loop, in a shared_ptr. Its owner holds it until it has reported.
class Claim : public std::enable_shared_from_this<Claim> {
 public:
  struct Context {
    driver::Executor& loop;
    std::shared_ptr<SessionResources> session;
    std::shared_ptr<const ChannelAccessTable> channels;
    // A claim within the node is admitted and counted by its source.
    const DataPath* local_path = nullptr;
  };
  struct Request {
    // The id is new in the session, and the terms have passed their check.
    uint64_t id = 0;
    v1::ClaimTerms terms;
    BlockTable table;
    std::chrono::milliseconds timeout{};
  };

  // After a success, this gets the payload.
  using Done = absl::AnyInvocable<void(const absl::StatusOr<std::string>&)>;

  Claim(Context context, Request request, Done done);

  void Start();
  void Cancel(const absl::Status& reason);
  // Ends the claim if its memory was revoked, also while it only waits.
  void Sweep();
  // The result is for an operator.
  std::string Awaited() const;

 private:
  // This is what comes from one source.
  struct Part {
    // This is its place among the claim's sources.
    uint32_t rank = 0;
    // The call holds the channel, so that a fence on the channel never waits for this loop.
    std::weak_ptr<ChannelAccess> access;
    std::shared_ptr<DataPath> path;
    std::weak_ptr<TransferEnd> call;
    std::weak_ptr<TransferEnd> pull;
    // These are the source's newest state, and the last for which all that was ready is asked for.
    std::shared_ptr<const v1::OfferState> ready;
    std::shared_ptr<const v1::OfferState> asked;
    bool pulling = false;
    bool landed = false;
  };

  // The result, which any thread may call, has the method run on the loop if the claim still lives.
  template <typename Argument>
  auto Then(Part& part, void (Claim::*method)(Part&, const Argument&));

  absl::Status Call(Part& part);
  absl::Status Pull(Part& part, PullPlan plan);
  absl::Status CheckLayers() const;
  void OnState(Part& part, const std::string& reply);
  void OnCallEnded(Part& part, const absl::Status& result);
  void OnPulled(Part& part, const absl::Status& result);
  void Continue(Part& part);
  const Part& Slowest() const;
  std::string SourceOf(const Part& part) const;
  static std::string StateOf(const Part& part);
  void Expire();
  void Fail(const Part& part, const absl::Status& cause);
  void Conclude(const absl::Status& outcome);
  void ReportIfFenced();

  const Context context_;
  const Request request_;
  const driver::Clock::time_point deadline_;
  const ClaimPlan plan_;
  Done done_;
  driver::Timer timer_;
  Extents held_;
  std::vector<Part> parts_;
  size_t unchecked_parts_ = 0;
  size_t unlanded_parts_ = 0;
  size_t running_pulls_ = 0;
  std::optional<absl::Status> outcome_;
  // This is what the first pull to fail said, which has its transfer's id.
  std::string pull_failure_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_CLAIM_H_
