// A session's offers, and the claims that its peers have on them. call.proto describes the calls.
//
// An offer ends once: when its claimants have had their turns, when its lease runs out unreserved,
// or when its owner cancels it or takes its memory away. Its claims end with it. Its owner hears of
// that when the last of their transfers has let go.

#ifndef NPULINK_DAEMON_HANDOVER_OFFER_TABLE_H_
#define NPULINK_DAEMON_HANDOVER_OFFER_TABLE_H_

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "daemon/handover/offered_blocks.h"
#include "daemon/handover/turns.h"
#include "npulink/v1/call.pb.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// The table lives on its loop, and does no I/O.
class OfferTable {
 public:
  // These are a channel, and the id that its other end gave the claim.
  using ClaimId = std::pair<uint64_t, uint64_t>;

  // This hears whether any reservation holds the offer's lease.
  using OnHeld = absl::AnyInvocable<void(bool held)>;

  explicit OfferTable(driver::Executor& loop) : loop_(loop) {}

  // A refusal is the offer's result too.
  void Offer(const v1::OfferTerms& terms, std::shared_ptr<OfferedBlocks> blocks,
             std::chrono::milliseconds lease, OnHeld on_held);
  absl::Status Advance(const v1::Call::Advance& advance);
  // An offer that has ended already is no error.
  void End(uint64_t offer, const absl::Status& outcome);
  // A release that finds no offer counts for the next, and ends what its channel has waiting.
  void Release(uint64_t channel, uint32_t endpoint, const std::string& key);
  // Ends the offer under the key and all that waits for one. Later claims get the same.
  void Reject(uint32_t endpoint, const std::string& key);
  // The id is new. Unreserve must follow when the call is over.
  void Reserve(ClaimId id, uint32_t endpoint, const std::string& key, Respond respond);
  void Unreserve(ClaimId id, uint32_t endpoint, const std::string& key);
  // Ends the offers whose memory was revoked.
  void Sweep();
  void EndAll(const absl::Status& reason);

  bool IsOffered(uint32_t endpoint, const std::string& key) const {
    return keys_.contains({endpoint, key});
  }
  bool IsAwaited(uint32_t endpoint, const std::string& key) const {
    return early_.contains({endpoint, key});
  }

  // These are for an operator. The second visits each claim that has no offer.
  std::string Awaited(uint64_t offer) const;
  void ForEachEarlyClaim(absl::FunctionRef<void(const std::string& key, uint32_t rank,
                                                driver::Clock::time_point since)>
                             visit) const;

  // Unless `may_wait` is success, it is the result of a claim that finds no offer. HangUp must
  // follow when the call is over, with the result that the caller gave or the reason for its loss.
  void Claim(ClaimId id, uint32_t endpoint, const v1::Call::Claim& claim,
             const absl::Status& may_wait, Respond respond);
  void HangUp(ClaimId id, const absl::Status& result);

  // Any thread may call these. The first gives null if the claim has no offer.
  std::shared_ptr<OfferedBlocks> OfferedTo(ClaimId id) const;
  uint32_t offer_count() const { return offer_count_; }
  uint32_t claim_count() const { return claim_count_; }

 private:
  // These are an endpoint and a key.
  using Key = std::pair<uint32_t, std::string>;

  struct LiveOffer {
    Key key;
    std::shared_ptr<OfferedBlocks> blocks;
    OnHeld on_held;
    Turns turns;
    driver::Timer lease;
    // This is the offer's outcome once nothing holds its lease, if that has run out.
    absl::Status expiry;
    std::set<ClaimId> claims;
  };

  struct LiveClaim {
    Key key;
    v1::Call::Claim terms;
    // This is null once the claim is over.
    Respond respond;
    driver::Clock::time_point since;
    // This is 0 until the claim has an offer.
    uint64_t offer = 0;
  };

  // A late claim learns from this why its offer failed, and need not wait for its time-out.
  struct Failure {
    absl::Status outcome;
    driver::Clock::time_point time;
    // Unless this is 0, it is no failure yet: these have come before their offer.
    uint32_t releases = 0;
  };

  void StartLease(uint64_t id, std::chrono::milliseconds lease);
  const Failure* FailureOf(const Key& key) const;
  // Ends the reservations under the key, and the claims that wait for an offer: of one channel, or
  // of all.
  void EndWaiting(const Key& key, const absl::Status& outcome,
                  std::optional<uint64_t> channel = std::nullopt);
  void EndIfOver(uint64_t offer);
  void Attach(ClaimId id, uint64_t offer_id);
  void EndClaim(ClaimId id, const absl::Status& failure);
  void StopWaiting(ClaimId id, const Key& key);
  void Remember(const Key& key, const absl::Status& outcome);

  driver::Executor& loop_;
  std::map<uint64_t, LiveOffer> offers_;
  std::map<Key, uint64_t> keys_;
  std::map<ClaimId, LiveClaim> claims_;
  // These claims came before their offer.
  std::map<Key, std::set<ClaimId>> early_;
  std::map<Key, std::map<ClaimId, Respond>> reservations_;
  size_t reservation_count_ = 0;
  std::map<Key, Failure> failures_;
  std::deque<std::pair<Key, driver::Clock::time_point>> failure_order_;
  std::atomic<uint32_t> offer_count_ = 0;
  std::atomic<uint32_t> claim_count_ = 0;

  mutable base::Mutex mutex_;
  // An entry stays until the claim's call is over, so that a late read gets the offer's outcome.
  std::map<ClaimId, std::shared_ptr<OfferedBlocks>> readable_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_OFFER_TABLE_H_
