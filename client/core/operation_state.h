// What stands behind an Operation. Thread-safe.

#ifndef NPULINK_CLIENT_CORE_OPERATION_STATE_H_
#define NPULINK_CLIENT_CORE_OPERATION_STATE_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "client/core/task_watcher.h"

namespace npulink::internal {

class Attachment;

class OperationState {
 public:
  using Handler = std::function<void(const absl::Status&)>;

  // It does not keep the session, whose end ends it.
  explicit OperationState(std::weak_ptr<Attachment> attachment)
      : attachment_(std::move(attachment)) {}
  virtual ~OperationState() = default;

  std::shared_ptr<Attachment> attachment() const { return attachment_.lock(); }

  // Has it end soon.
  virtual void Stop(Tasks& tasks) = 0;
  std::optional<absl::Status> Await(std::optional<Deadline> deadline);
  void OnEnd(Handler handler);

 protected:
  // Once, and with no lock held.
  void End(const absl::Status& result);

 private:
  const std::weak_ptr<Attachment> attachment_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable ended_;
  std::optional<absl::Status> result_;
  std::vector<Handler> handlers_;
};

// One that is a single task.
class TaskOperation : public OperationState, public std::enable_shared_from_this<TaskOperation> {
 public:
  using OperationState::OperationState;

  absl::Status Start(Tasks& tasks, const Transfer& transfer, Deadline deadline,
                     Tasks::Entry entry = Tasks::Entry::kPatient);
  void Stop(Tasks& tasks) override { tasks.Cancel(task_); }

 private:
  uint64_t task_ = 0;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_OPERATION_STATE_H_
