// The record of what a session's endpoints have published, for a daemon that has restarted, and of
// which labels peers have consumed. Any thread may call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_LABELS_H_
#define NPULINK_CLIENT_CORE_SESSION_LABELS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/base/mutex.h"
#include "proto/ipc/records.h"

namespace npulink::internal {

class Labels {
 public:
  // An endpoint, and a name.
  using Key = std::pair<uint32_t, std::string>;
  struct Label {
    uint64_t id = 0;
    std::string value;
  };
  using Values = std::map<Key, Label>;

  explicit Labels(ipc::ConsumedLabels& queue) : queue_(queue) {}

  // Gives the label's id.
  uint64_t Set(const Key& key, const std::string& value);
  void Erase(const Key& key);
  // Their names, in order.
  std::vector<std::string> TakeConsumed(uint32_t endpoint);
  void Forget(uint32_t endpoint);

  // Gives the function the labels that are not consumed. None is set or erased meanwhile.
  absl::Status WhileUnchanged(absl::FunctionRef<absl::Status(const Values&)> function);

 private:
  // This also catches up with the queue.
  void CatchUp() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EraseLocked(const Key& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  ipc::ConsumedLabels& queue_;
  base::Mutex mutex_;  // Guards the rest, and the client's end of the queue.
  uint64_t newest_id_ ABSL_GUARDED_BY(mutex_) = 0;
  Values values_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, Values::iterator> by_id_ ABSL_GUARDED_BY(mutex_);
  std::map<uint32_t, std::vector<std::string>> consumed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_LABELS_H_
