// The blocks at one end of a hand-over.

#ifndef NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_
#define NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "daemon/transfer/session_resources.h"
#include "proto/kv_layout.h"

namespace npulink::daemon {

// The table lists whole blocks of each of the hand-over's caches. Its transfers refer to it by
// parts of the kind kTableBlocks, so the two daemons never send each other a block list.
class BlockTable {
 public:
  // The layouts have passed their check. `selection` must have a part for each, which fits it.
  static absl::StatusOr<BlockTable> Create(std::vector<uint64_t> selection, kv::Layouts layouts,
                                           const Scope& scope);
  // A copy's parts would point into the original.
  BlockTable(BlockTable&&) = default;
  BlockTable& operator=(BlockTable&&) = default;

  const kv::Layouts& layouts() const { return layouts_; }
  uint32_t layers() const { return layouts_[0].layers(); }
  uint64_t blocks(size_t cache) const { return caches_[cache].list.size(); }
  uint32_t endpoint() const { return scope_.endpoint; }

  absl::StatusOr<Extents> ResolveAll(const AddressSpace& space) const;
  // The parts may reach only the first `ready_layers` layers.
  absl::StatusOr<Extents> Resolve(const AddressSpace& space, absl::Span<const uint64_t> selection,
                                  uint32_t ready_layers) const;

 private:
  BlockTable() = default;

  std::vector<uint64_t> words_;
  std::vector<ipc::Part> caches_;
  kv::Layouts layouts_;
  Scope scope_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_
