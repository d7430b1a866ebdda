// Waiting on a word of memory that two processes share.

#ifndef NPULINK_PROTO_BASE_FUTEX_H_
#define NPULINK_PROTO_BASE_FUTEX_H_

#include <atomic>
#include <chrono>
#include <cstdint>

namespace npulink::base {

// Sleeps while `word` is `expected`, at most for `timeout`. It may return early.
void FutexWait(const std::atomic<uint32_t>& word, uint32_t expected,
               std::chrono::nanoseconds timeout);

void FutexWakeAll(const std::atomic<uint32_t>& word);

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_FUTEX_H_
