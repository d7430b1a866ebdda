// What both servers need of gRPC's asynchronous API. Its callback API would be shorter, but in
// gRPC 1.51 that sleeps for 100 ms at a time when it has been idle.

#ifndef NPULINK_DAEMON_RPC_GRPC_SUPPORT_H_
#define NPULINK_DAEMON_RPC_GRPC_SUPPORT_H_

#include <google/protobuf/descriptor.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <pthread.h>

#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

#include "daemon/security/call_tagger.h"
#include "driver/runtime/executor.h"

namespace npulink::daemon {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Gives the tag of the call's connection, or nothing if the caller has sent such metadata itself.
inline std::string ConnectionOf(const grpc::ServerContext& context) {
  const grpc::string_ref key(kConnectionTagKey.data(), kConnectionTagKey.size());
  if (context.client_metadata().count(key) != 1) return "";
  const grpc::string_ref tag = context.client_metadata().find(key)->second;
  return {tag.data(), tag.size()};
}

// A tag for a queue: it runs once, on the queue's thread, when the operation is over.
using Completion = absl::AnyInvocable<void(bool ok)>;
inline void* Tag(Completion completion) { return new Completion(std::move(completion)); }

// The same, but it runs on `loop`, where it also lets go of `owner`.
inline void* TagOn(driver::Executor& loop, std::shared_ptr<void> owner, Completion completion) {
  return Tag(
      [&loop, owner = std::move(owner), completion = std::move(completion)](bool ok) mutable {
        loop.Post([owner = std::move(owner), completion = std::move(completion), ok]() mutable {
          completion(ok);
        });
      });
}

// A completion queue and its thread.
class Queue {
 public:
  // Whatever may still start an operation holds one of these, since a queue that has been shut
  // down aborts on one.
  using Lease = std::shared_ptr<grpc::CompletionQueue>;

  Queue(std::unique_ptr<grpc::CompletionQueue> queue, const char* thread_name)
      : queue_(std::move(queue)),
        lease_(queue_.get(), [](grpc::CompletionQueue* unused) { unused->Shutdown(); }),
        thread_([this] {
          void* tag = nullptr;
          for (bool ok = false; queue_->Next(&tag, &ok);) {
            (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
          }
        }) {
    pthread_setname_np(thread_.native_handle(), thread_name);
  }

  // Waits for all leases.
  ~Queue() {
    lease_.reset();
    thread_.join();
  }

  const Lease& lease() const { return lease_; }

 private:
  const std::unique_ptr<grpc::CompletionQueue> queue_;
  Lease lease_;
  std::thread thread_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_GRPC_SUPPORT_H_
