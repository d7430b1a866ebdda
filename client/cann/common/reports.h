// Callbacks that wait for the program's own threads, which have subscribed to streams. Any thread
// may call it.

#ifndef NPULINK_CLIENT_CANN_COMMON_REPORTS_H_
#define NPULINK_CLIENT_CANN_COMMON_REPORTS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/base/mutex.h"

namespace npulink::cann {

// A stream goes by its id, and a thread by its pthread id.
class Reports {
 public:
  // False if the stream has a thread already.
  bool Subscribe(uint32_t stream, uint64_t thread);
  // False if the stream has no thread, or another one. Posted callbacks stay for the thread.
  bool Unsubscribe(uint32_t stream, std::optional<uint64_t> thread);
  std::optional<uint64_t> ThreadOf(uint32_t stream) const;

  void Post(uint32_t stream, uint64_t thread, std::function<void()> callback);
  // Forgets the stream's callbacks that no thread has taken.
  void Drop(uint32_t stream);

  // The thread's oldest callback. kNotFound if it has none and serves no stream, else
  // kDeadlineExceeded.
  absl::StatusOr<std::function<void()>> Take(uint64_t thread, std::chrono::milliseconds timeout);

 private:
  struct Posted {
    uint32_t stream;
    uint64_t thread;
    std::function<void()> callback;
  };

  mutable base::Mutex mutex_;
  std::condition_variable_any changed_;
  std::map<uint32_t, uint64_t> thread_of_ ABSL_GUARDED_BY(mutex_);
  std::list<Posted> posted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_REPORTS_H_
