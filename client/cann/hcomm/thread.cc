#include "client/cann/hcomm/thread.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "client/cann/common/stream_handles.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/registry.h"

namespace npulink::hcomm {
namespace {

absl::StatusOr<std::shared_ptr<uint64_t>> AllocateWords(size_t count) {
  if (count == 0) return nullptr;
  ASSIGN_OR_RETURN(const Session session, Attached());
  ASSIGN_OR_RETURN(void* const memory, session.Allocate(kHostMemory, count * sizeof(uint64_t)));
  auto* const words = static_cast<uint64_t*>(memory);
  std::fill_n(words, count, 0);
  return std::shared_ptr<uint64_t>(words,
                                   [session](uint64_t* all) { session.Free(all).IgnoreError(); });
}

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<Thread>>> Thread::Create(uint32_t threads,
                                                                    uint32_t notifies) {
  const absl::StatusOr<Context> context = cann::CurrentContext();
  if (!context.ok()) return Refusal(HCCL_E_RUNTIME, context.status().message());
  ASSIGN_OR_RETURN(const auto words, AllocateWords(size_t{threads} * notifies));
  std::vector<std::shared_ptr<Thread>> created;
  for (size_t i = 0; i < threads; ++i) {
    ASSIGN_OR_RETURN(Stream stream, context->CreateStream());
    created.push_back(std::make_shared<Thread>(
        std::move(stream), std::shared_ptr<uint64_t>(words, words.get() + i * notifies), notifies));
  }
  return created;
}

absl::StatusOr<std::shared_ptr<Thread>> Thread::Find(ThreadHandle handle) {
  if (handle == 0) return Refusal(HCCL_E_PTR, "the thread is 0");
  return Registry<Thread>::Find(handle);
}

Thread::Thread(Stream stream, std::shared_ptr<uint64_t> words, uint32_t notifies)
    : words_(std::move(words)),
      notifies_(notifies),
      stream_(std::move(stream)),
      acl_stream_(cann::PublishStream(stream_)) {}

Thread::~Thread() { cann::WithdrawStream(acl_stream_); }

absl::StatusOr<uint64_t*> Thread::Word(uint32_t notify) const {
  RETURN_IF_ERROR(CheckNotify(notify, notifies_));
  uint64_t* const word = words_.get() + notify;
  // A wait that timed out has taken a record all the same. Left so, it would swallow the next one.
  // A task that runs at this moment may undo the repair, but no wait can come to pass by that.
  const std::atomic_ref count(*word);
  uint64_t seen = count.load();
  while (static_cast<int64_t>(seen) < 0 && !count.compare_exchange_weak(seen, 0)) {
  }
  return word;
}

absl::Status Thread::QueueRecord(const Thread& target, uint32_t notify) const {
  ASSIGN_OR_RETURN(uint64_t* const word, target.Word(notify));
  return stream_.AddValue(word, 1);
}

absl::Status Thread::QueueWait(uint32_t notify, std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(uint64_t* const word, Word(notify));
  const base::Lock lock(wait_mutex_);
  RETURN_IF_ERROR(stream_.WaitValue(word, Comparison::kAtLeast, 1, timeout));
  return stream_.AddValue(word, static_cast<uint64_t>(-1));
}

}  // namespace npulink::hcomm
