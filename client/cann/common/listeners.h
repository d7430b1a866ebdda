// The program's functions that hear of failed tasks, and of streams that come and go. Any thread
// may call it. They are called with no lock held.

#ifndef NPULINK_CLIENT_CANN_COMMON_LISTENERS_H_
#define NPULINK_CLIENT_CANN_COMMON_LISTENERS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "acl/acl_rt.h"
#include "client/cann/common/handle_table.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"

namespace npulink::cann {

// Nothing unless the status is the failure of a task.
std::optional<aclError> TaskCodeOf(const absl::Status& status);

// What an aclrtExceptionInfo pointer stands for.
struct FailureInfo {
  uint32_t task = 0;
  uint32_t stream = 0;
  uint32_t thread = 0;
  uint32_t device = 0;
  uint32_t code = 0;
};

class Listeners {
 public:
  // There is one such listener, or null. Takes no lock.
  void SetForFailures(aclrtExceptionInfoCallback callback) { single_ = callback; }
  // And any number of these.
  void AddForFailures(aclrtExceptionInfoCallback callback);
  void RemoveForFailures(aclrtExceptionInfoCallback callback);
  // Null removes the one of that name.
  void SetForStreams(const std::string& name, aclrtStreamStateCallback callback, void* argument);

  void TellFailure(int device, const absl::Status& status);
  void TellStreamState(aclrtStream stream, aclrtStreamState state);

  // The failures that are being told.
  const HandleTable<const FailureInfo>& failures() const { return failures_; }

 private:
  std::atomic<aclrtExceptionInfoCallback> single_ = nullptr;
  HandleTable<const FailureInfo> failures_;

  base::Mutex mutex_;
  std::set<aclrtExceptionInfoCallback> for_failures_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::pair<aclrtStreamStateCallback, void*>> for_streams_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_LISTENERS_H_
