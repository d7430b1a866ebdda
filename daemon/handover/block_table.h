// The blocks at one end of a hand-over.

#ifndef NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_
#define NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "daemon/transfer/session_resources.h"
#include "npulink/v1/operator.pb.h"
#include "proto/kv_layout.h"

namespace npulink::daemon {

// The table lists whole blocks of each of the hand-over's caches. Its transfers refer to it by
// parts of the kind kTableBlocks, so the two daemons never send each other a block list.
class BlockTable {
 public:
  // The layouts have passed their check. `selection` must have a part for each, which fits it.
  static absl::StatusOr<BlockTable> Create(absl::Span<const uint64_t> selection,
                                           kv::Layouts layouts,
                                           absl::Span<const uint64_t> skipped_blocks,
                                           const Scope& scope);

  const kv::Layouts& layouts() const { return layouts_; }
  uint32_t endpoint() const { return scope_.endpoint; }
  // The table has the places from `begin` to `end` of the request's list of blocks.
  uint32_t begin(size_t cache) const { return caches_[cache].skipped; }
  uint32_t end(size_t cache) const { return begin(cache) + caches_[cache].blocks.size(); }

  absl::Status Append(size_t cache, absl::Span<const uint64_t> blocks);
  // Sets its caches.
  void Describe(v1::HandOverInfo& info) const;

  absl::StatusOr<Extents> ResolveAll(const AddressSpace& space) const;
  // With `ready`, the parts may reach only what that says is ready.
  absl::StatusOr<Extents> Resolve(const AddressSpace& space, absl::Span<const uint64_t> selection,
                                  const v1::OfferState* ready = nullptr) const;

 private:
  struct CacheBlocks {
    ipc::PartHeader header;
    uint32_t skipped = 0;
    std::vector<uint64_t> blocks;
  };

  BlockTable() = default;

  absl::InlinedVector<CacheBlocks, 2> caches_;
  uint64_t block_count_ = 0;
  kv::Layouts layouts_;
  Scope scope_;
};

// The blocks before this place can be read in that layer of the offering rank's cache.
inline uint32_t ReadyEnd(const v1::OfferState& state, int cache, uint64_t layer) {
  return layer < state.ready_layers() ? state.caches(cache).end() : state.caches(cache).settled();
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_BLOCK_TABLE_H_
