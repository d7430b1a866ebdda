#include "client/core/api/operation_state.h"

#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::internal {

OperationState::OperationState(const std::shared_ptr<SessionImpl>& session)
    : TimedTask(session->tasks()), session_(session), thread_(session->completion_thread()) {}

absl::Status OperationState::Begin(const TaskSpec& spec, Deadline deadline, Deadline patience) {
  RETURN_IF_ERROR(thread_.Start());
  RETURN_IF_ERROR(Start(spec, deadline, patience));
  thread_.Watch(shared_from_this());
  return absl::OkStatus();
}

std::optional<absl::Status> OperationState::Await(Deadline deadline) {
  if (const base::Lock lock(mutex_); result_) return result_;
  // The caller reads the completions itself, which spares the result a change of thread.
  if (const std::shared_ptr<SessionImpl> held = session()) {
    const base::Lock lock(ring_);
    ring_.Await(deadline, [this] { return !running(); });
  }
  base::Lock lock(mutex_);
  while (!result_ && Clock::now() < deadline) ended_.wait_until(lock, deadline);
  return result_;
}

void OperationState::RequestCancel() {
  const std::shared_ptr<SessionImpl> held = session();
  if (held == nullptr) return;
  const base::Lock lock(ring_);
  thread_.Cancel(shared_from_this());
}

void OperationState::AddHandler(Handler handler) {
  const std::shared_ptr<SessionImpl> held = session();
  base::Lock lock(mutex_);
  if (result_) {
    const absl::Status result = *result_;
    lock.unlock();
    return handler(result);
  }
  handlers_.push_back(std::move(handler));
  if (held == nullptr || std::exchange(wants_notice_, true)) return;
  ++ring_.shared().notices_wanted;
  lock.unlock();
  // The daemon may have posted the completion before it could know that a notice is wanted.
  const base::Lock read_completions(ring_);
}

absl::string_view OperationState::payload() {
  const base::Lock lock(mutex_);
  return payload_;
}

void OperationState::OnEnd(absl::Status result, const ipc::Task* task) {
  const std::shared_ptr<OperationState> self = shared_from_this();
  thread_.Forget(*this);
  const base::Lock lock(mutex_);
  result_ = result;
  if (result.ok() && task->kind == ipc::TaskKind::kClaim) payload_ = ring_.ReplyTo(*task);
  ended_.notify_all();
  if (wants_notice_) --ring_.shared().notices_wanted;
  if (handlers_.empty()) return;
  thread_.Post([handlers = std::exchange(handlers_, {}), result = std::move(result)] {
    for (const Handler& handler : handlers) handler(result);
  });
}

}  // namespace npulink::internal
