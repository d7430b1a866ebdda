#include "client/core/memory/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "proto/base/mapping.h"

namespace npulink::internal {
namespace {

// MADV_COLLAPSE, of Linux 6.1, which glibc 2.36 does not name.
constexpr int kCollapse = 25;

// An empty range fails only if the kernel does not know the advice.
bool KernelKnows(int advice) { return madvise(nullptr, 0, advice) == 0; }

}  // namespace

absl::Status PreparePrivatePages(Range range) {
  const auto refusal = [&](const char* fault) {
    return absl::InvalidArgumentError(absl::StrCat("the ", range.length, " bytes at 0x",
                                                   absl::Hex(range.address), " are not all ", fault,
                                                   "; check the address and the size"));
  };
  const uint64_t lead = range.address % static_cast<uint64_t>(getpagesize());
  void* const start = reinterpret_cast<void*>(range.address - lead);
  const size_t bytes = lead + range.length;
  // This does nothing but look, so a wrong size is refused before it has cost any memory.
  if (msync(start, bytes, MS_ASYNC) != 0) return refusal("mapped");
  if (madvise(start, bytes, MADV_POPULATE_WRITE) == 0) return absl::OkStatus();
  if (errno == ENOMEM) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the host has no memory left to back ", range.length, " registered bytes"));
  }
  return KernelKnows(MADV_POPULATE_WRITE) ? refusal("writable") : absl::OkStatus();
}

void PrepareSharedPages(Range range) {
  constexpr uint64_t kHuge = base::kHugePageBytes;
  const uint64_t end = range.address + range.length;
  for (uint64_t at = (range.address + kHuge - 1) / kHuge * kHuge; at + kHuge <= end; at += kHuge) {
    void* const start = reinterpret_cast<void*>(at);
    // The kernel collapses nothing that has no page at all.
    if (madvise(start, 1, MADV_POPULATE_READ) != 0) return;
    // Any other failure would repeat, and a search for free huge pages is slow.
    if (madvise(start, kHuge, kCollapse) != 0 && errno != EAGAIN) return;
  }
}

}  // namespace npulink::internal
