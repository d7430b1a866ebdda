// gRPC's calls over one HTTP/2 connection, with nghttp2.
//
// The gRPC library would bring its threads, its global state and some forty libraries into the
// application. This has none of them: the callers take turns to serve the socket.

#ifndef NPULINK_CLIENT_CORE_CONTROL_GRPC_CHANNEL_H_
#define NPULINK_CLIENT_CORE_CONTROL_GRPC_CHANNEL_H_

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/base/mutex.h"
#include "proto/base/unique_fd.h"

struct nghttp2_session;

namespace npulink::internal {

// Any thread may call it.
class GrpcChannel {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Result {
    absl::Status status;
    // This says that the status is the daemon's own answer, and not one of the connection's.
    bool answered = false;
  };

  // The socket is connected, and does not block.
  static absl::StatusOr<std::unique_ptr<GrpcChannel>> Open(base::UniqueFd socket);

  GrpcChannel(const GrpcChannel&) = delete;
  GrpcChannel& operator=(const GrpcChannel&) = delete;
  ~GrpcChannel();

  // Sends one message, and gives each that comes back to `on_message`. If that returns false, the
  // call is cancelled and counts as a success.
  Result Call(absl::string_view method, absl::string_view request, std::optional<Time> deadline,
              absl::FunctionRef<bool(absl::string_view)> on_message);

  // The calls that are under way end with this, and so do all later ones.
  void Close(const absl::Status& reason);

 private:
  struct OpenCall;
  struct Callbacks;

  GrpcChannel(base::UniqueFd socket, base::UniqueFd wake_up);

  absl::StatusOr<int32_t> Submit(absl::string_view method, std::optional<Time> deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Waits without the lock until any call may have news.
  void Await(std::optional<Time> deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const base::UniqueFd socket_;
  // This interrupts the thread that polls.
  const base::UniqueFd wake_up_;

  base::Mutex mutex_;
  std::condition_variable_any changed_;
  nghttp2_session* session_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // The calls go by their streams.
  std::map<int32_t, OpenCall*> calls_ ABSL_GUARDED_BY(mutex_);
  std::string unsent_ ABSL_GUARDED_BY(mutex_);
  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CONTROL_GRPC_CHANNEL_H_
