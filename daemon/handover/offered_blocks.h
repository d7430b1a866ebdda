// The blocks of an offer, as the transfers of its claims see them on any thread.

#ifndef NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_
#define NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_

#include <atomic>
#include <memory>
#include <vector>

#include "daemon/handover/block_table.h"
#include "daemon/transfer/data_path.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

class OfferedBlocks {
 public:
  // `hold` has all of the table's blocks. It gives the offer's result when no transfer reads them.
  OfferedBlocks(BlockTable table, std::shared_ptr<TransferEnd> hold)
      : table_(std::move(table)), hold_(std::move(hold)) {}

  const BlockTable& table() const { return table_; }
  uint32_t ready_layers() const { return ready_layers_; }
  absl::Status CheckHeld() const { return hold_->CheckHeld(); }
  // Gives the source of a pull.
  absl::StatusOr<std::shared_ptr<TransferEnd>> Grant(const std::shared_ptr<ChannelAccess>& access,
                                                     absl::Span<const uint64_t> selection);

  // These are for the offer's own loop. A layer is never taken back.
  void SetReady(uint32_t layers);
  // Stops the transfers that still read, and refuses later ones.
  void End(const absl::Status& outcome);

 private:
  struct Reader {
    std::weak_ptr<TransferEnd> end;
    std::weak_ptr<DataPath> path;
  };

  const BlockTable table_;
  const std::shared_ptr<TransferEnd> hold_;
  std::atomic<uint32_t> ready_layers_ = 0;
  base::Mutex mutex_;
  std::vector<Reader> readers_ ABSL_GUARDED_BY(mutex_);
};

// This is the error for what comes after a claim has ended well.
absl::Status ClaimIsOver();

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_OFFERED_BLOCKS_H_
