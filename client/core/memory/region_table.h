// The memory that a session's endpoints have registered, and what of it is unfenced. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CORE_MEMORY_REGION_TABLE_H_
#define NPULINK_CLIENT_CORE_MEMORY_REGION_TABLE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "client/core/memory/address_set.h"
#include "npulink/selection.h"
#include "proto/base/mutex.h"
#include "proto/ipc/ring.h"
#include "proto/ipc/selection.h"

namespace npulink::internal {

struct Region {
  uint64_t id = 0;
  Range range;
  // This is 0 for private memory.
  uint64_t segment = 0;
  uint64_t segment_offset = 0;
  // This says whether it is device memory that the CPU cannot address.
  bool opaque = false;
};

// This is what is registered and released as one: a cache with its tensors, or a single region.
struct Registration {
  enum class Kind { kCache, kRegion };

  struct Key {
    uint32_t endpoint = 0;
    Kind kind{};
    // The cache's, or the region's.
    uint64_t id = 0;

    bool operator<(const Key& other) const {
      return std::tie(endpoint, kind, id) < std::tie(other.endpoint, other.kind, other.id);
    }
  };

  Key key;
  std::vector<Region> regions;
  // These fields are those of a cache.
  uint64_t blocks = 0;
  uint64_t block_bytes = 0;
  uint64_t block_stride = 0;
  bool local_only = false;
  std::string format;
  // Its region is the whole address space, of which only the mapped parts can be reached.
  bool all_memory = false;
};

class RegionTable {
 public:
  uint64_t NewRegionId() { return ++newest_region_; }
  uint64_t newest_region() const { return newest_region_.load(); }

  // The result is false if the key is taken.
  bool Add(const Registration& registration);
  // When these return, no copy reaches the memory through what they removed.
  std::vector<Registration> Remove(const Registration::Key& key);
  std::vector<Registration> RemoveIf(absl::FunctionRef<bool(const Registration&)> condition);

  std::vector<Registration> All() const;

  struct CacheShape {
    uint64_t tensors = 0;
    uint64_t blocks = 0;
    uint64_t block_bytes = 0;
    std::string format;
  };
  std::optional<CacheShape> ShapeOf(uint32_t endpoint, uint64_t cache) const;

  // Runs `copy` if every piece is registered and none is opaque or unfenced, and keeps that true
  // until it returns. Shared memory is staged too, in a selection that also has private memory.
  bool CopyIfAllowed(absl::Span<const ipc::StagingOrder::Piece> pieces,
                     absl::FunctionRef<void()> copy);

  // The memory that a local selection of the endpoint may touch. Blocks count as whole tensors.
  std::vector<Range> Footprint(uint32_t endpoint, absl::Span<const ipc::Part> parts) const;

  // Memory is unfenced while a silent daemon may have work on it that its owner has given up.
  // `cause` is the ticket of that task, or kUnansweredRelease, and may have memory already. When
  // MarkUnfenced returns, no copy reaches the memory.
  static constexpr uint32_t kUnansweredRelease = ipc::kTickets;
  void MarkUnfenced(uint32_t cause, absl::Span<const Range> memory);
  void MarkFenced(uint32_t cause);
  // Takes no lock.
  bool AnyUnfenced() const { return any_unfenced_.load(); }
  bool IsUnfenced(absl::Span<const Range> memory) const;

 private:
  struct Unfenced {
    std::vector<Range> ranges;
    // Worked out when it is next needed.
    mutable std::optional<AddressSet> addresses;
  };

  // During a transfer the staging thread takes the lock again as soon as it has dropped it. A
  // thread that waits holds the turnstile, and so goes next.
  class ABSL_LOCKABLE FairMutex {
   public:
    void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
      const std::lock_guard waiting(turnstile_);
      inner_.lock();
    }
    void unlock() ABSL_UNLOCK_FUNCTION() { inner_.unlock(); }

   private:
    std::mutex turnstile_;
    std::mutex inner_;
  };

  bool IsUnfencedLocked(Range range) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const AddressSet& AddressableLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<uint64_t> newest_region_{0};
  std::atomic<bool> any_unfenced_{false};

  mutable FairMutex mutex_;
  std::map<Registration::Key, Registration> registrations_ ABSL_GUARDED_BY(mutex_);
  // Worked out when it is next needed.
  std::optional<AddressSet> addressable_ ABSL_GUARDED_BY(mutex_);
  std::map<uint32_t, Unfenced> unfenced_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_REGION_TABLE_H_
