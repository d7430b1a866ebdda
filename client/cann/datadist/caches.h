// One LLM-DataDist instance's caches, by id.

#ifndef NPULINK_CLIENT_CANN_DATADIST_CACHES_H_
#define NPULINK_CLIENT_CANN_DATADIST_CACHES_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cann/datadist/geometry.h"
#include "client/cann/datadist/links.h"
#include "npulink/session.h"
#include "proto/base/mutex.h"

namespace npulink::datadist {

struct LocalCache {
  uint32_t tensor_count() const { return static_cast<uint32_t>(tensors.size()); }

  int64_t id = 0;
  Geometry geometry;
  std::vector<uint64_t> tensors;
  bool remote_accessible = true;
};

using LocalCachePtr = std::shared_ptr<const LocalCache>;

struct CacheShape {
  uint32_t tensors = 0;
  absl::Span<const int64_t> shape;
  ge::DataType type = ge::DT_UNDEFINED;
};

// Thread-safe. Ids count from 1 and are never used again.
class Caches {
 public:
  // `links` must outlive it.
  Caches(Session session, Links& links);
  Caches(const Caches&) = delete;
  Caches& operator=(const Caches&) = delete;
  // Frees what was allocated.
  ~Caches();

  absl::StatusOr<LocalCachePtr> Register(const CacheShape& shape,
                                         absl::Span<const uint64_t> addresses,
                                         bool remote_accessible = true);
  // For the length of a local copy, and out of the reach of peers. Its id is negative, so that it
  // uses up none that peers expect.
  absl::StatusOr<LocalCachePtr> Borrow(const CacheShape& shape,
                                       absl::Span<const uint64_t> addresses);
  // An unknown id is fine. An allocated cache keeps its memory until Deallocate.
  absl::Status Unregister(int64_t id);

  // `device` may be kHostMemory.
  absl::StatusOr<LocalCachePtr> Allocate(const CacheShape& shape, int device);
  // Does nothing to an id that Allocate did not give.
  absl::Status Deallocate(int64_t id);

  absl::StatusOr<LocalCachePtr> Find(int64_t id) const;

 private:
  absl::StatusOr<LocalCachePtr> Add(LocalCache cache);

  const Session session_;
  Links& links_;
  std::atomic<int64_t> next_id_ = 1;
  // -1 is the vendor's id for no cache.
  std::atomic<int64_t> next_borrowed_id_ = -2;

  mutable base::Mutex mutex_;
  std::map<int64_t, LocalCachePtr> caches_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, void*> allocations_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_CACHES_H_
