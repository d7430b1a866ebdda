// The blocks of an offer, as the transfers of its claims see them on any thread.

#ifndef NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_
#define NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_

#include <memory>
#include <vector>

#include "daemon/handover/block_table.h"
#include "daemon/stats/hand_over_log.h"
#include "daemon/transfer/data_path.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

class OfferedBlocks {
 public:
  // `hold` has all of the table's blocks. It gives the offer's result when no transfer reads them.
  // `record` learns of blocks that are added.
  OfferedBlocks(const v1::OfferTerms& terms, BlockTable table, std::shared_ptr<TransferEnd> hold,
                std::shared_ptr<HandOver> record);

  uint32_t endpoint() const { return endpoint_; }
  // The result is a serialized OfferState.
  std::string State() const;
  // The result says what is not ready yet, and is empty if all is.
  std::string Unready() const;
  absl::Status CheckHeld() const { return hold_->CheckHeld(); }
  // Gives the source of a pull.
  absl::StatusOr<std::shared_ptr<TransferEnd>> Grant(const std::shared_ptr<ChannelAccess>& access,
                                                     absl::Span<const uint64_t> selection);

  // The result says whether the state has changed. Nothing is ever taken back.
  absl::StatusOr<bool> Advance(const v1::Call::Advance& advance);
  // Stops the transfers that still read, and refuses later ones.
  void End(const absl::Status& outcome);

 private:
  struct Reader {
    std::weak_ptr<TransferEnd> end;
    std::weak_ptr<DataPath> path;
  };

  const uint32_t endpoint_;
  const std::shared_ptr<TransferEnd> hold_;
  const std::shared_ptr<HandOver> record_;
  mutable base::Mutex mutex_;
  BlockTable table_ ABSL_GUARDED_BY(mutex_);
  v1::OfferState state_ ABSL_GUARDED_BY(mutex_);
  std::vector<Reader> readers_ ABSL_GUARDED_BY(mutex_);
};

// This is the error for what comes after a claim has ended well.
absl::Status ClaimIsOver();

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_
