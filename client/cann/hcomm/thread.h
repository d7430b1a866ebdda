// What a ThreadHandle names: a stream, and notifies that other threads record. Any thread may call
// it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_THREAD_H_
#define NPULINK_CLIENT_CANN_HCOMM_THREAD_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "hcomm/hcomm_res_defs.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"

namespace npulink::hcomm {

class Thread {
 public:
  static constexpr const char* kNoun = "thread";

  // All or none, in the current context.
  static absl::StatusOr<std::vector<std::shared_ptr<Thread>>> Create(uint32_t threads,
                                                                     uint32_t notifies);

  // As Registry's, but 0 counts as a null pointer.
  static absl::StatusOr<std::shared_ptr<Thread>> Find(ThreadHandle handle);

  // `words` points to one for each notify.
  Thread(Stream stream, std::shared_ptr<uint64_t> words, uint32_t notifies);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  const Stream& stream() const { return stream_; }
  void* acl_stream() const { return acl_stream_; }

  absl::Status QueueRecord(const Thread& target, uint32_t notify) const;
  absl::Status QueueWait(uint32_t notify, std::chrono::milliseconds timeout);

 private:
  absl::StatusOr<uint64_t*> Word(uint32_t notify) const;

  // Each counts the records that no wait has taken.
  const std::shared_ptr<uint64_t> words_;
  const uint32_t notifies_;
  const Stream stream_;
  void* const acl_stream_;
  // Keeps the two tasks of a wait together.
  base::Mutex wait_mutex_;
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_THREAD_H_
