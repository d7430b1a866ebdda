// What stands behind the handles of contexts, streams and events.

#ifndef NPULINK_CLIENT_CORE_API_STREAM_STATE_H_
#define NPULINK_CLIENT_CORE_API_STREAM_STATE_H_

#include <memory>
#include <utility>
#include <vector>

#include "client/core/base/fork_guard.h"
#include "client/core/session/session_impl.h"
#include "npulink/v1/stream.pb.h"

namespace npulink::internal {

class ContextState;

// Owns a stream in the stream table and in the daemon.
class StreamState {
 public:
  StreamState(std::shared_ptr<SessionImpl> session, std::shared_ptr<StreamRecord> entry,
              ContextState& parent, std::shared_ptr<ContextState> hold)
      : impl(std::move(session)),
        record(std::move(entry)),
        context(parent),
        hold_(std::move(hold)) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  // This runs after a failed creation too, since a daemon that did not answer may have made the
  // stream.
  ~StreamState() {
    if (InForkedChild()) return;
    Abort(/*recover_context=*/false).IgnoreError();
    if (hold_ == nullptr) table().SetHandler(*record->context, nullptr);
    const std::vector<uint32_t> ids = table().Remove(*record);
    v1::DestroyStreamsRequest request;
    request.mutable_streams()->Add(ids.begin(), ids.end());
    v1::DestroyStreamsResponse response;
    if (!impl->connection().daemon()->CallToRelease(request, response, kDestroyTimeout).ok()) {
      table().RetryDestroying(ids);
    }
  }

  StreamTable& table() const { return impl->streams(); }

  absl::Status Abort(bool recover_context) const {
    return impl->connection().daemon()->cleanup_budget().Bound(
        kAbortTimeout,
        [&](Deadline deadline) { return table().Abort(record, recover_context, deadline); });
  }

  absl::Status Queue(const ipc::Task& task, const TaskExtras& extras = {}) const {
    return table().Queue(record, task, extras);
  }

  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::MessageLite& response) const {
    return impl->connection().Call(request, response, kControlTimeout);
  }

  // The stream table has it already, so a restarted daemon may have been told of it meanwhile.
  template <typename Request>
  absl::Status Create(Request& request, google::protobuf::MessageLite& response) const {
    absl::Status status = Call(request, response);
    return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
  }

  const std::shared_ptr<SessionImpl> impl;
  const std::shared_ptr<StreamRecord> record;
  ContextState& context;

 private:
  static constexpr std::chrono::milliseconds kAbortTimeout{2000};
  // The time is short, because the next stream that goes asks again.
  static constexpr std::chrono::milliseconds kDestroyTimeout{2000};

  // This is null for a default stream, which is part of its context.
  const std::shared_ptr<ContextState> hold_;
};

class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  ContextState(const std::shared_ptr<SessionImpl>& impl, int device)
      : first(impl, impl->streams().Add(nullptr, device, 0), *this, nullptr) {}

  StreamState first;
};

class EventState {
 public:
  explicit EventState(std::shared_ptr<ContextState> parent)
      : context(std::move(parent)), record{.context = context->first.record->context} {}

  const std::shared_ptr<ContextState> context;
  EventRecord record;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_STREAM_STATE_H_
