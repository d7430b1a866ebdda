// What stands behind an Operation.

#ifndef NPULINK_CLIENT_CORE_API_OPERATION_STATE_H_
#define NPULINK_CLIENT_CORE_API_OPERATION_STATE_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "client/core/session/session_impl.h"
#include "proto/base/mutex.h"

namespace npulink::internal {

// An operation is one task. It does not keep its session, whose end ends it. Any thread may call
// it.
class OperationState : public TimedTask, public std::enable_shared_from_this<OperationState> {
 public:
  using Handler = std::function<void(const absl::Status&)>;

  explicit OperationState(const std::shared_ptr<SessionImpl>& session);

  // This needs the ring's lock, and waits for room until `patience`.
  absl::Status Begin(const TaskSpec& spec, Deadline deadline, Deadline patience);
  std::optional<absl::Status> Await(Deadline deadline);
  void RequestCancel();
  void AddHandler(Handler handler);
  // It is empty until the operation has ended, and does not change after that.
  absl::string_view payload();

  std::shared_ptr<SessionImpl> session() const { return session_.lock(); }

 protected:
  void OnEnd(absl::Status result, const ipc::Task* task) override;

 private:
  const std::weak_ptr<SessionImpl> session_;
  CompletionThread& thread_;

  // This is taken after the ring's lock. It serves where the session is going or has gone.
  base::Mutex mutex_;
  std::condition_variable_any ended_;
  std::optional<absl::Status> result_ ABSL_GUARDED_BY(mutex_);
  std::string payload_ ABSL_GUARDED_BY(mutex_);
  std::vector<Handler> handlers_ ABSL_GUARDED_BY(mutex_);
  bool wants_notice_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_OPERATION_STATE_H_
