#include "driver/ascend/pinned_pool.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr size_t kSmallestPinnedBytes = 64 << 10;
constexpr size_t kMaxIdlePinnedBytes = 128 << 20;
constexpr size_t kMaxLentPinnedBytes = size_t{4} << 30;

}  // namespace

PinnedPool::~PinnedPool() {
  for (const auto& [size, buffer] : idle_) Free(buffer);
}

absl::StatusOr<std::shared_ptr<std::byte>> PinnedPool::Borrow(size_t bytes) {
  const size_t size = std::bit_ceil(std::max(bytes, kSmallestPinnedBytes));
  ASSIGN_OR_RETURN(void* const buffer, Take(size));
  return std::shared_ptr<std::byte>(
      static_cast<std::byte*>(buffer),
      [pool = shared_from_this(), size](std::byte* unused) { pool->Return(unused, size); });
}

absl::StatusOr<void*> PinnedPool::Take(size_t size) {
  base::Lock lock(mutex_);
  if (lent_bytes_ + size > kMaxLentPinnedBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("transfers between nodes hold all ", kMaxLentPinnedBytes,
                     " bytes of pinned host memory; run fewer at once"));
  }
  lent_bytes_ += size;
  if (const auto idle = idle_.extract(size)) {
    idle_bytes_ -= size;
    return idle.mapped();
  }
  lock.unlock();
  void* buffer = nullptr;
  absl::Status status = contexts_.Enter(0);
  if (status.ok()) status = acl_.allocate_host(&buffer, size);
  if (status.ok()) return buffer;
  lock.lock();
  lent_bytes_ -= size;
  return status;
}

void PinnedPool::Return(void* buffer, size_t size) {
  {
    const base::Lock lock(mutex_);
    lent_bytes_ -= size;
    if (idle_bytes_ + size <= kMaxIdlePinnedBytes) {
      idle_bytes_ += size;
      idle_.emplace(size, buffer);
      return;
    }
  }
  threads_->Submit(0, [self = shared_from_this(), buffer] { self->Free(buffer); });
}

void PinnedPool::Free(void* buffer) {
  if (contexts_.Enter(0).ok()) acl_.free_host(buffer).IgnoreError();
}

}  // namespace npulink::driver
