#include "npulink/operation.h"

#include <algorithm>

#include "client/core/attachment.h"
#include "client/core/fork_guard.h"
#include "client/core/operation_state.h"
#include "proto/ipc/status_macros.h"

namespace npulink {
namespace internal {

std::optional<absl::Status> OperationState::Await(std::optional<Deadline> deadline) {
  std::unique_lock lock(mutex_);
  const auto has_ended = [this] { return result_.has_value(); };
  if (!deadline) {
    ended_.wait(lock, has_ended);
  } else if (Clock::now() < *deadline) {
    ended_.wait_until(lock, *deadline, has_ended);
  }
  return result_;
}

void OperationState::OnEnd(Handler handler) {
  std::unique_lock lock(mutex_);
  if (!result_) return handlers_.push_back(std::move(handler));
  const absl::Status result = *result_;
  lock.unlock();
  handler(result);
}

void OperationState::End(const absl::Status& result) {
  std::unique_lock lock(mutex_);
  result_ = result;
  const std::vector<Handler> handlers = std::exchange(handlers_, {});
  lock.unlock();
  ended_.notify_all();
  for (const Handler& handler : handlers) handler(result);
}

absl::Status TaskOperation::Start(Tasks& tasks, const Transfer& transfer, Deadline deadline,
                                  Tasks::Entry entry) {
  ASSIGN_OR_RETURN(task_, tasks.Start(transfer, deadline, entry,
                                      [self = shared_from_this()](const auto& result) {
                                        self->End(result.status());
                                      }));
  return absl::OkStatus();
}

}  // namespace internal

std::optional<absl::Status> Operation::Await(std::chrono::milliseconds patience) const {
  if (internal::InForkedChild()) return internal::CheckNotForked();
  // No operation lasts longer.
  constexpr std::chrono::milliseconds kLongest(uint64_t{2} << 32);
  return state_->Await(internal::Clock::now() + std::clamp(patience, {}, kLongest));
}

absl::Status Operation::Wait() const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return state_->Await(std::nullopt).value_or(absl::OkStatus());
}

absl::Status Operation::Cancel() const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  RequestCancel();
  return Wait();
}

void Operation::RequestCancel() const {
  if (internal::InForkedChild()) return;
  if (const auto attachment = state_->attachment()) state_->Stop(attachment->watcher());
}

void Operation::OnEnd(std::function<void(const absl::Status&)> handler) const {
  if (internal::InForkedChild()) return handler(internal::CheckNotForked());
  state_->OnEnd(std::move(handler));
}

}  // namespace npulink
