#include "daemon/ring/memory_tasks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr uint64_t kFillChunkBytes = 1 << 20;
constexpr uint64_t kFillChunksAtOnce = 4;

// Nothing announces a store by the client or by a peer, so words are also polled: less often the
// longer they have been waited for.
constexpr driver::Clock::duration kShortestWordPeriod = std::chrono::milliseconds(1);
constexpr driver::Clock::duration kLongestWordPeriod = std::chrono::milliseconds(10);
constexpr int kWordPeriodsPerAge = 16;

driver::Spans SpansOf(const TransferEnd& end, uint64_t offset, uint64_t length) {
  driver::Spans spans;
  end.extents().Slice(offset, length, SIZE_MAX, spans);
  return spans;
}

absl::StatusOr<uint64_t> ReadWord(driver::DeviceContext& context, const TransferEnd& word) {
  uint64_t value = 0;
  RETURN_IF_ERROR(
      context.Copy({driver::Span(&value, sizeof(value))}, SpansOf(word, 0, sizeof(value))));
  return value;
}

absl::StatusOr<bool> Compare(uint64_t held, ipc::Comparison comparison, uint64_t value) {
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

class ChunkedFill {
 public:
  ChunkedFill(std::shared_ptr<TransferEnd> end, uint8_t value)
      : end_(std::move(end)), value_(value) {}
  ~ChunkedFill() { end_->End(std::move(result_)); }

  // The device fills the next chunk, and then does the same again.
  static void Continue(const std::shared_ptr<ChunkedFill>& fill) {
    fill->end_->Submit(fill->end_->extents().size(), [fill](driver::DeviceContext& context) {
      if (fill->FillChunk(context)) Continue(fill);
    });
  }

 private:
  // The result says whether any chunk is left to do.
  bool FillChunk(driver::DeviceContext& context) {
    const uint64_t size = end_->extents().size();
    const uint64_t offset = next_.fetch_add(kFillChunkBytes);
    if (offset >= size) return false;
    absl::Status status = end_->CheckHeld();
    if (status.ok()) {
      status =
          context.Fill(SpansOf(*end_, offset, std::min(kFillChunkBytes, size - offset)), value_);
    }
    const base::Lock lock(mutex_);
    result_.Update(status);
    return result_.ok() && next_ < size;
  }

  const std::shared_ptr<TransferEnd> end_;
  const uint8_t value_;
  std::atomic<uint64_t> next_ = 0;
  base::Mutex mutex_;
  absl::Status result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<Extents> ResolveAllocated(const SessionResources& session, uint64_t address,
                                         uint64_t length, uint64_t newest_region) {
  const std::array range = {address, length};
  const ipc::Part part{{.kind = ipc::PartKind::kRanges}, range};
  absl::StatusOr<Extents> extents =
      session.space.Resolve(absl::MakeConstSpan(&part, 1), {0, newest_region, "local"});
  // The addresses of private memory mean nothing in this process.
  if (extents.ok() && !extents->staged()) return extents;
  return absl::OutOfRangeError(
      absl::StrCat("the ", length, " bytes at 0x", absl::Hex(address),
                   " were freed before the task ran, or never lay within one allocation"));
}

void Fill(std::shared_ptr<TransferEnd> end, uint8_t value) {
  const uint64_t chunks = (end->extents().size() + kFillChunkBytes - 1) / kFillChunkBytes;
  const auto fill = std::make_shared<ChunkedFill>(std::move(end), value);
  for (uint64_t i = 0; i < std::min(chunks, kFillChunksAtOnce); ++i) ChunkedFill::Continue(fill);
}

void UpdateWord(std::shared_ptr<TransferEnd> end, uint64_t value, bool add) {
  const TransferEnd& word = *end;
  word.Submit(sizeof(value), [end = std::move(end), value, add](driver::DeviceContext& context) {
    end->End([&]() -> absl::Status {
      RETURN_IF_ERROR(end->CheckHeld());
      const base::Lock lock(end->session().update_mutexes[end->extents().opaque() ? 1 : 0]);
      ASSIGN_OR_RETURN(uint64_t sum, add ? ReadWord(context, *end) : 0);
      sum += value;
      return context.Copy(SpansOf(*end, 0, sizeof(sum)), {driver::Span(&sum, sizeof(sum))});
    }());
  });
}

void WordWaits::Add(const ipc::Task& task, std::shared_ptr<TransferEnd> word) {
  waits_[++last_id_] = {task, std::move(word), loop_.Now()};
  Recheck();
}

void WordWaits::Recheck() {
  if (waits_.empty() || std::exchange(recheck_posted_, true)) return;
  loop_.Post([weak = weak_from_this()] {
    if (const std::shared_ptr<WordWaits> self = weak.lock()) {
      self->recheck_posted_ = false;
      self->CheckAll();
    }
  });
}

void WordWaits::CheckAll() {
  timer_ = {};
  for (auto next = waits_.begin(); next != waits_.end();) Check(next++->first);
  if (waits_.empty()) return;
  const driver::Clock::duration age = loop_.Now() - waits_.rbegin()->second.began;
  timer_ =
      loop_.After(std::clamp(age / kWordPeriodsPerAge, kShortestWordPeriod, kLongestWordPeriod),
                  [this] { CheckAll(); });
}

void WordWaits::Check(uint64_t id) {
  Wait& wait = waits_.at(id);
  if (absl::Status lost = wait.word->CheckHeld(); !lost.ok()) return End(id, std::move(lost));
  if (std::exchange(wait.reading, true)) return;
  wait.word->Submit(sizeof(uint64_t), [&loop = loop_, weak = weak_from_this(), id,
                                       word = wait.word](driver::DeviceContext& context) {
    loop.Post([weak, id, held = ReadWord(context, *word)] {
      if (const std::shared_ptr<WordWaits> self = weak.lock()) self->OnValue(id, held);
    });
  });
}

void WordWaits::OnValue(uint64_t id, const absl::StatusOr<uint64_t>& held) {
  const auto found = waits_.find(id);
  if (found == waits_.end()) return;
  Wait& wait = found->second;
  wait.reading = false;
  const ipc::Task& task = wait.task;
  const absl::StatusOr<bool> met =
      held.ok() ? Compare(*held, ipc::Comparison{task.detail}, task.memory.value) : held.status();
  if (!met.ok() || *met) return End(id, met.status());
  if (task.timeout_ms == 0 ||
      loop_.Now() - wait.began < std::chrono::milliseconds(task.timeout_ms)) {
    return;
  }
  End(id, absl::DeadlineExceededError(absl::StrCat("the word at 0x", absl::Hex(task.memory.address),
                                                   " did not take the awaited value within ",
                                                   task.timeout_ms, " ms")));
}

void WordWaits::End(uint64_t id, absl::Status result) {
  waits_.extract(id).mapped().word->End(std::move(result));
}

}  // namespace npulink::daemon
