// A session's offers, and the claims that its peers have on them. call.proto describes the calls.
//
// An offer ends once: when all of its parts have finished, when its lease runs out unreserved, when
// its owner cancels it or takes its memory away, or when any claim on it ends unfinished. Its
// claims end with it. Its owner hears of that when the last of their transfers has let go.

#ifndef NPULINK_DAEMON_HANDOVER_OFFER_TABLE_H_
#define NPULINK_DAEMON_HANDOVER_OFFER_TABLE_H_

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "daemon/handover/offered_blocks.h"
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
  // Both end the offer under the key and the claims that wait for one. A release that finds no
  // offer
  // ends the next, and a rejection is what later claims get.
  void Release(uint32_t endpoint, const std::string& key);
  void Reject(uint32_t endpoint, const std::string& key);
  // The id is new. Unreserve must follow when the call is over.
  void Reserve(uint64_t id, uint32_t endpoint, const std::string& key, Respond respond);
  void Unreserve(uint64_t id, uint32_t endpoint, const std::string& key);
  // Ends the offers whose memory was revoked.
  void Sweep();
  void EndAll(const absl::Status& reason);

  bool IsOffered(uint32_t endpoint, const std::string& key) const {
    return keys_.contains({endpoint, key});
  }
  bool IsAwaited(uint32_t endpoint, const std::string& key) const {
    return early_.contains({endpoint, key});
  }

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
    driver::Timer lease;
    // This is the offer's outcome once nothing holds its lease, if that has run out.
    absl::Status expiry;
    // This says that a claim which kept the offer has landed.
    bool served = false;
    // The claims go by tp_rank. The first of them sets the next two fields.
    std::map<uint32_t, ClaimId> claims;
    uint32_t tp_size = 0;
    uint32_t parts = 0;
    uint32_t finished = 0;
  };

  struct LiveClaim {
    Key key;
    v1::Call::Claim terms;
    // This is null once the claim is over.
    Respond respond;
    // This is 0 until the claim has an offer.
    uint64_t offer = 0;
  };

  // A late claim learns from this why its offer failed, and need not wait for its time-out.
  struct Failure {
    absl::Status outcome;
    driver::Clock::time_point time;
    // This says that a release has come before its offer.
    bool ends_next_offer = false;
  };

  void StartLease(uint64_t id, std::chrono::milliseconds lease);
  const Failure* FailureOf(const Key& key) const;
  // Ends the reservations under the key, and the claims that wait for an offer.
  void EndWaiting(const Key& key, const absl::Status& outcome);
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
  std::map<Key, std::map<uint64_t, Respond>> reservations_;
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
