#include "daemon/stream/memory_tasks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr uint64_t kFillChunkBytes = 1 << 20;
constexpr uint64_t kFillChunksAtOnce = 4;

driver::Spans SpansOf(const Extents& extents, uint64_t offset, uint64_t length) {
  driver::Spans spans;
  if (length != 0) extents.Slice(offset, length, SIZE_MAX, spans);
  return spans;
}

absl::StatusOr<uint64_t> ReadWord(driver::Device& device, const Extents& word) {
  uint64_t value = 0;
  RETURN_IF_ERROR(device.Copy({iovec{&value, sizeof(value)}}, SpansOf(word, 0, sizeof(value))));
  return value;
}

class ChunkedFill {
 public:
  ChunkedFill(driver::WorkerPool& workers, std::shared_ptr<Side> side, uint8_t value)
      : workers_(workers), side_(std::move(side)), value_(value) {}
  ~ChunkedFill() { side_->End(std::move(result_)); }

  // Has a worker fill the next chunk, and then do the same again.
  static void Continue(std::shared_ptr<ChunkedFill> fill) {
    ChunkedFill& self = *fill;
    self.workers_.Submit(self.side_->memory().owner, [fill = std::move(fill)] {
      if (fill->FillChunk()) Continue(fill);
    });
  }

 private:
  // Whether any is left to do.
  bool FillChunk() {
    const Extents& extents = side_->extents();
    const uint64_t offset = next_.fetch_add(kFillChunkBytes);
    if (offset >= extents.size()) return false;
    absl::Status status = side_->CheckHeld();
    if (status.ok()) {
      status = FillPart(side_->device(), extents, offset,
                        std::min(kFillChunkBytes, extents.size() - offset), value_);
    }
    const std::lock_guard lock(mutex_);
    result_.Update(status);
    return result_.ok() && next_ < extents.size();
  }

  driver::WorkerPool& workers_;
  const std::shared_ptr<Side> side_;
  const uint8_t value_;
  std::atomic<uint64_t> next_ = 0;
  std::mutex mutex_;
  absl::Status result_;  // Guarded by mutex_.
};

}  // namespace

absl::StatusOr<Extents> ResolveAllocated(const ClientMemory& memory, uint64_t address,
                                         uint64_t length, uint64_t newest_region) {
  struct OneRange {
    ipc::PartHeader header{.kind = ipc::PartKind::kRanges, .list_words = 2};
    uint64_t address;
    uint64_t length;
  };
  const auto words = std::bit_cast<std::array<uint64_t, ipc::kPartHeaderWords + 2>>(
      OneRange{.address = address, .length = length});
  absl::StatusOr<Extents> extents = memory.space.Resolve(words, {0, newest_region, "local"});
  // The addresses of private memory mean nothing in this process.
  if (extents.ok() && !extents->staged()) return extents;
  return absl::OutOfRangeError(
      absl::StrCat("the ", length, " bytes at 0x", absl::Hex(address),
                   " were freed before the task ran, or never lay within one allocation"));
}

absl::Status FillPart(driver::Device& device, const Extents& extents, uint64_t offset,
                      uint64_t length, uint8_t value) {
  return device.Fill(SpansOf(extents, offset, length), value);
}

absl::Status UpdateWord(driver::Device& device, ClientMemory& memory, const Extents& word,
                        uint64_t value, bool add) {
  const std::lock_guard lock(memory.update_mutex);
  if (add) {
    ASSIGN_OR_RETURN(const uint64_t held, ReadWord(device, word));
    value += held;
  }
  return device.Copy(SpansOf(word, 0, sizeof(value)), {iovec{&value, sizeof(value)}});
}

absl::StatusOr<bool> CompareWord(driver::Device& device, const Extents& word,
                                 ipc::Comparison comparison, uint64_t value) {
  RETURN_IF_ERROR(word.CheckHeld());
  ASSIGN_OR_RETURN(const uint64_t held, ReadWord(device, word));
  switch (comparison) {
    case ipc::Comparison::kAtLeast:
      return static_cast<int64_t>(held - value) >= 0;
    case ipc::Comparison::kEqual:
      return held == value;
    case ipc::Comparison::kAnd:
      return (held & value) != 0;
    case ipc::Comparison::kNor:
      return ~(held | value) != 0;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no comparison ", static_cast<int>(comparison)));
}

void FillOnWorkers(driver::WorkerPool& workers, std::shared_ptr<Side> side, uint8_t value) {
  const uint64_t chunks = (side->extents().size() + kFillChunkBytes - 1) / kFillChunkBytes;
  const auto fill = std::make_shared<ChunkedFill>(workers, std::move(side), value);
  for (uint64_t i = 0; i < std::min(chunks, kFillChunksAtOnce); ++i) ChunkedFill::Continue(fill);
}

}  // namespace npulink::daemon
