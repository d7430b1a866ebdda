#include "client/cann/datadist/caches.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::datadist {
namespace {

constexpr uint64_t kTensorAlignment = 64;
constexpr uint32_t kMaxTensors = 65'536;

absl::Status CheckTensorCount(uint32_t tensors) {
  if (tensors > 0 && tensors <= kMaxTensors) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("num_tensors is ", tensors, "; a cache has 1 to ", kMaxTensors, " tensors"));
}

absl::Status CheckAddresses(const CacheShape& shape, absl::Span<const uint64_t> addresses) {
  RETURN_IF_ERROR(CheckTensorCount(shape.tensors));
  if (addresses.size() != shape.tensors) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are ", addresses.size(), " addresses for ", shape.tensors, " tensors"));
  }
  if (const auto* null = std::find(addresses.begin(), addresses.end(), 0);
      null != addresses.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the address of tensor ", null - addresses.begin(), " is null"));
  }
  return absl::OkStatus();
}

}  // namespace

Caches::Caches(Session session, Links& links) : session_(std::move(session)), links_(links) {}

Caches::~Caches() {
  for (const auto& [id, memory] : allocations_) session_.Free(memory).IgnoreError();
}

absl::StatusOr<LocalCachePtr> Caches::Register(const CacheShape& shape,
                                               absl::Span<const uint64_t> addresses,
                                               bool remote_accessible) {
  RETURN_IF_ERROR(CheckAddresses(shape, addresses));
  RETURN_IF_ERROR(CheckRank(shape.shape));
  // Peers hard-code ids, so a bad dimension or type uses one up, as it does with the vendor.
  const int64_t id = next_id_++;
  ASSIGN_OR_RETURN(const Geometry geometry, Geometry::Of(shape.shape, shape.type));
  return Add({id, geometry, {addresses.begin(), addresses.end()}, remote_accessible});
}

absl::StatusOr<LocalCachePtr> Caches::Borrow(const CacheShape& shape,
                                             absl::Span<const uint64_t> addresses) {
  RETURN_IF_ERROR(CheckAddresses(shape, addresses));
  ASSIGN_OR_RETURN(const Geometry geometry, Geometry::Of(shape.shape, shape.type));
  return Add({next_borrowed_id_--,
              geometry,
              {addresses.begin(), addresses.end()},
              /*remote_accessible=*/false});
}

absl::Status Caches::Unregister(int64_t id) {
  {
    const base::Lock lock(mutex_);
    caches_.erase(id);
  }
  return links_.UnregisterCache(static_cast<uint64_t>(id));
}

absl::StatusOr<LocalCachePtr> Caches::Allocate(const CacheShape& shape, int device) {
  RETURN_IF_ERROR(CheckTensorCount(shape.tensors));
  ASSIGN_OR_RETURN(const Geometry geometry, Geometry::Of(shape.shape, shape.type));
  const uint64_t pitch =
      (geometry.tensor_bytes() + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment;
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(pitch, shape.tensors, &bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no device holds ", shape.tensors, " tensors of ", pitch, " bytes"));
  }
  ASSIGN_OR_RETURN(void* const memory, session_.Allocate(device, bytes));

  LocalCache cache{next_id_++, geometry};
  for (uint64_t offset = 0; offset < bytes; offset += pitch) {
    cache.tensors.push_back(reinterpret_cast<uintptr_t>(memory) + offset);
  }
  absl::StatusOr<LocalCachePtr> added = Add(std::move(cache));
  if (!added.ok()) {
    session_.Free(memory).IgnoreError();
    return added;
  }
  const base::Lock lock(mutex_);
  allocations_[(*added)->id] = memory;
  return added;
}

absl::Status Caches::Deallocate(int64_t id) {
  base::Lock lock(mutex_);
  const auto allocation = allocations_.extract(id);
  lock.unlock();
  if (!allocation) return absl::OkStatus();
  absl::Status status = Unregister(id);
  status.Update(session_.Free(allocation.mapped()));
  return status;
}

absl::StatusOr<LocalCachePtr> Caches::Find(int64_t id) const {
  const base::Lock lock(mutex_);
  if (const auto found = caches_.find(id); found != caches_.end()) return found->second;
  return absl::NotFoundError(absl::StrCat("there is no local cache ", id));
}

absl::StatusOr<LocalCachePtr> Caches::Add(LocalCache cache) {
  CacheLayout layout{.blocks = cache.geometry.blocks,
                     .block_bytes = cache.geometry.block_bytes,
                     .remote_accessible = cache.remote_accessible};
  for (const uint64_t address : cache.tensors) {
    layout.tensors.push_back(std::bit_cast<void*>(address));
  }
  RETURN_IF_ERROR(links_.RegisterCache(static_cast<uint64_t>(cache.id), layout));
  auto shared = std::make_shared<const LocalCache>(std::move(cache));
  const base::Lock lock(mutex_);
  return caches_[shared->id] = shared;
}

}  // namespace npulink::datadist
