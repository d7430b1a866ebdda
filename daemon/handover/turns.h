// Counts the claims on one offer, and says when its claimants have all had their turns.

#ifndef NPULINK_DAEMON_HANDOVER_TURNS_H_
#define NPULINK_DAEMON_HANDOVER_TURNS_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "npulink/v1/call.pb.h"

namespace npulink::daemon {

// A claimant is a decode with all of its ranks. Claims do not say whose they are, so each rank's
// are counted, apart for each way of sharding the model.
class Turns {
 public:
  Turns() = default;
  explicit Turns(uint32_t claimants) : claimants_(std::max(claimants, 1U)) {}

  // End must follow a success.
  absl::Status Begin(const v1::Call::Claim& claim);
  void End(const v1::Call::Claim& claim, const absl::Status& result);
  void Release(uint32_t releases) { released_ += releases; }

  // The result is the offer's, once it is over.
  std::optional<absl::Status> Outcome() const;
  std::string Describe() const;
  // This also names a rank that is still claiming, for an operator.
  std::string Awaited() const;

 private:
  struct Rank {
    // This includes those that have ended.
    uint64_t begun = 0;
    uint64_t ended = 0;
  };
  // The key is a claim's tp_size and parts.
  using Shardings = std::map<std::pair<uint32_t, uint32_t>, std::map<uint32_t, Rank>>;

  // These count the claimants of which any rank has begun, and of which all have ended.
  uint64_t Begun() const;
  uint64_t Ended() const;

  uint32_t claimants_ = 1;
  Shardings shardings_;
  uint64_t released_ = 0;
  // This says that a claim which kept the offer has landed.
  bool served_ = false;
  absl::Status first_failure_;
};

absl::Status ReleasedUnclaimed();

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_TURNS_H_
