#include "client/cann/common/contexts.h"

#include <utility>

#include "client/cann/common/runtime.h"
#include "client/cann/common/stream_handles.h"
#include "proto/base/status_macros.h"

namespace npulink::cann {
namespace {

// A default context is remembered by its device, so that when one thread resets the device and sets
// it again, the others follow.
struct Binding {
  std::optional<int> default_of;
  const void* created = nullptr;
};
thread_local Binding binding;

absl::Status NoContext() {
  return absl::FailedPreconditionError(
      "this thread has no current context; call aclrtSetDevice or aclrtSetCurrentContext");
}

}  // namespace

absl::StatusOr<ContextRecord::Opened> ContextRecord::Open() {
  const base::Lock lock(mutex_);
  if (closed_) return NoContext();
  if (!opened_) {
    ASSIGN_OR_RETURN(const Session session, Session::Default());
    ASSIGN_OR_RETURN(const Context context, Context::Create(session, device_));
    context.OnFailure([device = device_](const absl::Status& failure) {
      Runtime::Get().listeners.TellFailure(device, failure);
    });
    opened_ = Opened{context, PublishStream(context.default_stream())};
  }
  return *opened_;
}

std::optional<Context> ContextRecord::IfOpen() const {
  const base::Lock lock(mutex_);
  return opened_ ? std::optional(opened_->context) : std::nullopt;
}

void ContextRecord::Close() {
  std::optional<Opened> opened;
  {
    const base::Lock lock(mutex_);
    closed_ = true;
    opened.swap(opened_);
  }
  if (!opened) return;
  // Closing is how a program gets rid of a failure.
  opened->context.Synchronize(kForever).IgnoreError();
  Runtime& runtime = Runtime::Get();
  for (const auto& [handle, record] : runtime.streams.All()) {
    if (record->stream.context() == opened->context) runtime.RemoveStream(handle);
  }
  for (const auto& [handle, record] : runtime.events.All()) {
    if (record->event.context() == opened->context) runtime.events.Remove(handle);
  }
}

absl::StatusOr<std::shared_ptr<ContextRecord>> Contexts::Current() const {
  RETURN_IF_ERROR(Session::Default().status());
  if (binding.default_of) {
    const base::Lock lock(mutex_);
    const auto entry = defaults_.find(*binding.default_of);
    if (entry != defaults_.end()) return entry->second.record;
  } else if (auto record = table_.Find(binding.created)) {
    return record;
  }
  return NoContext();
}

void Contexts::MakeCurrent(const ContextRecord& record) {
  binding = record.is_default() ? Binding{.default_of = record.device()}
                                : Binding{.created = record.handle()};
}

void Contexts::Select(int device) {
  const base::Lock lock(mutex_);
  Default& entry = defaults_[device];
  if (entry.references++ == 0) {
    entry.record = std::make_shared<ContextRecord>(device, /*is_default=*/true);
    table_.Add(entry.record, entry.record->handle());
  }
  MakeCurrent(*entry.record);
}

void Contexts::Release(int device, References references) {
  base::Lock lock(mutex_);
  const auto entry = defaults_.find(device);
  if (entry == defaults_.end()) return;
  if (--entry->second.references > 0 && references == References::kOne) return;
  const std::shared_ptr<ContextRecord> record = std::move(entry->second.record);
  defaults_.erase(entry);
  lock.unlock();
  Destroy(*record);
}

absl::StatusOr<void*> Contexts::Create(int device) {
  const auto record = std::make_shared<ContextRecord>(device, /*is_default=*/false);
  RETURN_IF_ERROR(record->Open().status());
  MakeCurrent(*record);
  return table_.Add(record, record->handle());
}

void Contexts::Destroy(ContextRecord& record) {
  if (const auto removed = table_.Remove(record.handle())) removed->Close();
}

}  // namespace npulink::cann
