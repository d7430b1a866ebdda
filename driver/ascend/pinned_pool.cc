#include "driver/ascend/pinned_pool.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "driver/memory_directory.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr size_t kSlabBytes = 128 << 20;
constexpr size_t kSlabUnitBytes = 256 << 10;
constexpr size_t kMostSlabs = 32;
constexpr uint32_t kRegisterAsPinned = 0x10000000;

// The vendor says that the runtime can pin a program's own pages only after Linux 5.10.
bool KernelPinsOwnPages() {
  utsname kernel{};
  return uname(&kernel) == 0 && strverscmp(kernel.release, "5.11") >= 0;
}

}  // namespace

class PinnedPool::Slab final : public DeviceMemory {
 public:
  Slab(const VendorAcl& acl, VendorContexts& contexts) : acl_(acl), contexts_(contexts) {}
  ~Slab() override {
    if (start_ == nullptr || !contexts_.Enter(0).ok()) return;
    (mapped_ ? acl_.unregister_host(start_) : acl_.free_host(start_)).IgnoreError();
    if (mapped_) munmap(start_, kSlabBytes);
  }

  // Pages of our own come first, since host NICs may refuse those of aclrtMallocHost.
  absl::Status Pin() {
    RETURN_IF_ERROR(contexts_.Enter(0));
    void* const pages = KernelPinsOwnPages() ? mmap(nullptr, kSlabBytes, PROT_READ | PROT_WRITE,
                                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                             : MAP_FAILED;
    if (pages != MAP_FAILED) {
      madvise(pages, kSlabBytes, MADV_HUGEPAGE);
      mapped_ = acl_.register_host(pages, kSlabBytes, kRegisterAsPinned).ok();
      if (!mapped_) munmap(pages, kSlabBytes);
    }
    if (!mapped_) return acl_.allocate_host(&start_, kSlabBytes);
    start_ = pages;
    return absl::OkStatus();
  }

  std::byte* data() const override { return static_cast<std::byte*>(start_); }

  // The pool's mutex guards this.
  std::array<bool, kSlabBytes / kSlabUnitBytes> lent{};

 private:
  const VendorAcl& acl_;
  VendorContexts& contexts_;
  void* start_ = nullptr;
  bool mapped_ = false;
};

bool PinnedPool::Holds(const Span& span) {
  return dynamic_cast<const Slab*>(span.memory) != nullptr;
}

void PinnedPool::ListIn(MemoryDirectory& directory) {
  const base::Lock lock(mutex_);
  directory_ = &directory;
  for (const auto& slab : slabs_) directory.Add(slab, kSlabBytes, MemoryDirectory::Use::kSurely);
}

absl::Status PinnedPool::Grow() {
  base::Lock lock(mutex_);
  if (slabs_.size() == kMostSlabs) {
    return absl::ResourceExhaustedError(
        absl::StrCat("transfers hold all ", kMostSlabs * kSlabBytes,
                     " bytes of pinned host memory; run fewer at once"));
  }
  lock.unlock();
  const auto slab = std::make_shared<Slab>(acl_, contexts_);
  RETURN_IF_ERROR(slab->Pin());
  lock.lock();
  slabs_.push_back(slab);
  if (directory_ != nullptr) directory_->Add(slab, kSlabBytes, MemoryDirectory::Use::kSurely);
  return absl::OkStatus();
}

absl::StatusOr<HostBuffer> PinnedPool::Borrow(size_t bytes) {
  if (bytes > kLargestBuffer) return absl::InternalError("no host buffer is that large");
  if (auto buffer = Take(bytes)) return *std::move(buffer);
  const base::Lock lock(growing_);
  while (true) {
    if (auto buffer = Take(bytes)) return *std::move(buffer);
    RETURN_IF_ERROR(Grow());
  }
}

std::optional<HostBuffer> PinnedPool::Take(size_t bytes) {
  const size_t units = std::max<size_t>(1, (bytes + kSlabUnitBytes - 1) / kSlabUnitBytes);
  const base::Lock lock(mutex_);
  for (const auto& slab : slabs_) {
    bool* const first = std::search_n(slab->lent.begin(), slab->lent.end(), units, false);
    if (first == slab->lent.end()) continue;
    std::fill_n(first, units, true);
    const Span span(slab->data() + (first - slab->lent.begin()) * kSlabUnitBytes, bytes,
                    slab.get());
    return HostBuffer{span, {first, [pool = shared_from_this(), units](bool* unused) {
                               const base::Lock returning(pool->mutex_);
                               std::fill_n(unused, units, false);
                             }}};
  }
  return std::nullopt;
}

}  // namespace npulink::driver
