#include "driver/host/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "proto/ipc/bulk_copy.h"
#include "proto/ipc/mapping.h"
#include "proto/ipc/status_macros.h"
#include "proto/ipc/yielder.h"

namespace npulink::driver {
namespace {

// More than a staging slot holds, since a slot is read again at once.
constexpr size_t kStreamedBytes = 512 << 10;
// A long copy gives way after so many, so that a small one need not wait for a core.
constexpr size_t kTurnBytes = 256 << 10;

class HostMemory final : public DeviceMemory {
 public:
  explicit HostMemory(ipc::Mapping mapping) : mapping_(std::move(mapping)) {}
  std::byte* data() const override { return mapping_.data(); }

  void Prefault(std::byte* start, size_t bytes) const override {
    const size_t lead = reinterpret_cast<uintptr_t>(start) % getpagesize();
    // Read faults map many pages at once, and map those of a memfd for writing too.
    madvise(start - lead, lead + bytes, MADV_POPULATE_READ);
  }

 private:
  ipc::Mapping mapping_;
};

class HostDevice final : public Device {
 public:
  uint64_t Capacity(int /*physical_id*/) const override { return dram_bytes_; }
  std::optional<uint64_t> SharedCapacity() const override { return dram_bytes_; }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int /*physical_id*/,
                                                       ipc::UniqueFd descriptor,
                                                       uint64_t size) override {
    ASSIGN_OR_RETURN(ipc::Mapping mapping, ipc::Mapping::OfSealedMemory(descriptor.get(), size));
    // The clients' data has no place in a core dump of the daemon.
    madvise(mapping.data(), mapping.size(), MADV_DONTDUMP);
    return std::make_unique<HostMemory>(std::move(mapping));
  }

  absl::Status Copy(absl::Span<const iovec> to, absl::Span<const iovec> from) override {
    size_t bytes = 0;
    for (const iovec& span : to) bytes += span.iov_len;
    using enum ipc::BulkCopy::Destination;
    const ipc::BulkCopy copy(bytes >= kStreamedBytes ? kStreamed : kCached);
    thread_local ipc::Yielder yielder;
    size_t turn_left = kTurnBytes;
    ForEachStretch(to, from, [&](std::byte* out, const std::byte* in, size_t left) {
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

  absl::Status Fill(absl::Span<const iovec> to, uint8_t value) override {
    for (const iovec& piece : to) std::memset(piece.iov_base, value, piece.iov_len);
    return absl::OkStatus();
  }

 private:
  const uint64_t dram_bytes_ = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenHostDevice() { return std::make_unique<HostDevice>(); }

}  // namespace npulink::driver
