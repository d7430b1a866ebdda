// A session's offers, and the claims that its peers have on them. call.proto describes the calls.
//
// An offer ends once: when all of its parts have finished, when its lease runs out, when its owner
// cancels it or takes its memory away, or when any claim on it ends unfinished. Its claims end with
// it. Its owner hears of that when the last of their transfers has let go.

#ifndef NPULINK_DAEMON_DESK_OFFER_TABLE_H_
#define NPULINK_DAEMON_DESK_OFFER_TABLE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/desk/answer.h"
#include "daemon/desk/offered.h"
#include "driver/executor.h"

namespace npulink::daemon {

// Lives on its loop. It does no I/O.
class OfferTable {
 public:
  // A channel, and the id that its other end gave the claim.
  using ClaimId = std::pair<uint64_t, uint64_t>;

  explicit OfferTable(driver::Executor& loop) : loop_(loop) {}

  // A refusal is the offer's result too.
  void Offer(const v1::OfferTerms& terms, std::shared_ptr<Offered> offered,
             std::chrono::milliseconds lease);
  absl::Status Advance(const v1::Call::Advance& advance);
  // An offer that has ended is fine.
  void End(uint64_t offer, const absl::Status& outcome);
  // Ends those whose memory was revoked.
  void Sweep();
  void EndAll(const absl::Status& reason);

  // Whether a claim waits for such an offer.
  bool IsAwaited(uint32_t endpoint, const std::string& key) const {
    return early_.contains({endpoint, key});
  }

  // `stop_reads` has the claim's transfers swept. HangUp must follow, when the call is over.
  // Unless `may_wait` is success, it is the result of a claim that finds no offer.
  void Claim(ClaimId id, uint32_t endpoint, const v1::Call::Claim& claim,
             const absl::Status& may_wait, driver::Callback stop_reads, Answer answer);
  void Watch(ClaimId id, uint32_t layers, Answer answer);
  absl::Status Finish(ClaimId id, const absl::Status& result);
  void HangUp(ClaimId id, const absl::Status& reason);

  // From any thread. Null if the claim has no offer.
  std::shared_ptr<const Offered> OfferedTo(ClaimId id) const;
  uint32_t offer_count() const { return offer_count_; }
  uint32_t claim_count() const { return claim_count_; }

 private:
  // An endpoint, and a key.
  using Key = std::pair<uint32_t, std::string>;

  struct LiveOffer {
    Key key;
    std::string description;
    std::shared_ptr<Offered> offered;
    driver::Timer lease;
    // By tp_rank. The first claim sets the next two.
    std::map<uint32_t, ClaimId> claims;
    uint32_t tp_size = 0;
    uint32_t parts = 0;
    uint32_t finished = 0;
    // Also of the claims that have finished.
    std::vector<driver::Callback> stop_reads;
  };

  struct LiveClaim {
    Key key;
    v1::Call::Claim terms;
    driver::Callback stop_reads;
    // Null once the claim is over, and `result` then says why.
    Answer answer;
    absl::Status result;
    // 0 until it has one.
    uint64_t offer = 0;
    Answer watcher;
    uint32_t watched_layers = 0;
  };

  // Why an offer failed, so that a late claim need not wait for its time-out.
  struct Failure {
    absl::Status outcome;
    driver::Clock::time_point time;
  };

  absl::Status CheckOffer(const v1::OfferTerms& terms, const Offered& offered) const;
  void Attach(ClaimId id, uint64_t offer_id);
  void TellWatcher(LiveClaim& claim);
  void EndClaim(ClaimId id, const absl::Status& result);
  void Remember(const Key& key, const absl::Status& outcome);

  driver::Executor& loop_;
  std::map<uint64_t, LiveOffer> offers_;
  std::map<Key, uint64_t> keys_;
  std::map<ClaimId, LiveClaim> claims_;
  // Those that came before their offer.
  std::map<Key, std::set<ClaimId>> early_;
  std::map<Key, Failure> failures_;
  std::deque<std::pair<Key, driver::Clock::time_point>> failure_order_;
  std::atomic<uint32_t> offer_count_ = 0;
  std::atomic<uint32_t> claim_count_ = 0;

  mutable std::mutex mutex_;
  // Until the claim's call is over, so that a late read is refused with the offer's outcome.
  std::map<ClaimId, std::shared_ptr<const Offered>> readable_;  // Guarded by mutex_.
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DESK_OFFER_TABLE_H_
