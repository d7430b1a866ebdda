#include "driver/host/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "driver/runtime/worker_pool.h"
#include "proto/base/bulk_copy.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"
#include "proto/base/yielder.h"

namespace npulink::driver {
namespace {

// More than a staging slot holds, since a slot is read again at once.
constexpr size_t kStreamedBytes = 512 << 10;
// So many pieces are a cache's, wherever they come from.
constexpr size_t kStreamedPieces = 256;
// A long copy gives way after so many, so that a small one need not wait for a core.
constexpr size_t kTurnBytes = 256 << 10;

// Up to this, a worker saves less than it costs to wake. It is as much as a staging slot holds.
constexpr uint64_t kInlineBytes = 256 << 10;

class HostMemory final : public DeviceMemory {
 public:
  explicit HostMemory(base::Mapping mapping) : mapping_(std::move(mapping)) {}
  std::byte* data() const override { return mapping_.data(); }

  void Prefault(std::byte* start, size_t bytes) const override {
    const size_t lead = reinterpret_cast<uintptr_t>(start) % getpagesize();
    // Read faults map many pages at once, and map those of a memfd for writing too.
    madvise(start - lead, lead + bytes, MADV_POPULATE_READ);
  }

 private:
  base::Mapping mapping_;
};

class CpuContext final : public DeviceContext {
 public:
  absl::Status Copy(absl::Span<const Span> to, absl::Span<const Span> from) override {
    using enum base::BulkCopy::Destination;
    const base::BulkCopy copy(
        SizeOf(to) >= kStreamedBytes || to.size() >= kStreamedPieces ? kStreamed : kCached);
    thread_local base::Yielder yielder;
    size_t turn_left = kTurnBytes;
    ForEachStretch(to, from, [&](const Span& destination, const Span& source) {
      auto* out = static_cast<std::byte*>(destination.iov_base);
      const auto* in = static_cast<const std::byte*>(source.iov_base);
      size_t left = source.iov_len;
      while (left > turn_left) {
        copy(out, in, turn_left);
        out += turn_left;
        in += turn_left;
        left -= std::exchange(turn_left, kTurnBytes);
        yielder.Yield();
      }
      copy(out, in, left);
      turn_left -= left;
    });
    return absl::OkStatus();
  }

  absl::Status Fill(absl::Span<const Span> to, uint8_t value) override {
    for (const Span& piece : to) std::memset(piece.iov_base, value, piece.iov_len);
    return absl::OkStatus();
  }
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(int copy_threads) : workers_(copy_threads) {
    if (copy_threads == 0) workers_.Stop();
  }

  uint64_t Capacity(int /*physical_id*/) const override { return dram_bytes_; }
  std::optional<uint64_t> SharedCapacity() const override { return dram_bytes_; }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int /*physical_id*/,
                                                       base::UniqueFd descriptor,
                                                       uint64_t size) override {
    ASSIGN_OR_RETURN(base::Mapping mapping, base::Mapping::OfSealedMemory(descriptor.get(), size));
    // The clients' data has no place in a core dump of the daemon.
    madvise(mapping.data(), mapping.size(), MADV_DONTDUMP);
    return std::make_unique<HostMemory>(std::move(mapping));
  }

  void Submit(const Work& work, Job job) override {
    if (work.bytes <= kInlineBytes) return job(HostContext());
    workers_.Submit(work.owner, [job = std::move(job)]() mutable { job(HostContext()); });
  }

  void Stop() override { workers_.Stop(); }

 private:
  WorkerPool workers_;
  const uint64_t dram_bytes_ = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenHostDevice(const DeviceOptions& options) {
  return std::make_unique<HostDevice>(options.copy_threads);
}

DeviceContext& HostContext() {
  // The context is never destroyed, since a job may still run when the process ends.
  static auto* const context = new CpuContext;
  return *context;
}

}  // namespace npulink::driver
