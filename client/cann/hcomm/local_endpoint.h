// What an EndpointHandle names. Its channels keep it alive. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_LOCAL_ENDPOINT_H_
#define NPULINK_CLIENT_CANN_HCOMM_LOCAL_ENDPOINT_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cann/hcomm/memory.h"
#include "hcomm/hcomm_res_defs.h"
#include "npulink/endpoint.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"
#include "proto/base/unique_fd.h"

namespace npulink::hcomm {

class LocalEndpoint {
 public:
  static constexpr const char* kNoun = "endpoint";

  struct Timeouts {
    std::chrono::milliseconds connect;
    std::chrono::milliseconds execute;
  };

  static absl::StatusOr<std::shared_ptr<LocalEndpoint>> Create(const EndpointDesc& description);

  const Session& session() const { return session_; }
  const EndpointDesc& description() const { return description_; }
  const Timeouts& timeouts() const { return timeouts_; }
  Endpoint& native() const { return *native_; }
  OwnMemory& memory() { return memory_; }
  ImportedMemory& imports() { return imports_; }

  absl::StatusOr<uint16_t> ListenPort();

  // An idle stream for direct calls. Its context is not the application's, whose failure mode must
  // not stop it and whose synchronizing must not take its failures.
  absl::StatusOr<Stream> BorrowStream();
  void ReturnStream(Stream idle);

 private:
  LocalEndpoint(Session session, const EndpointDesc& description, int device, Timeouts timeouts,
                std::unique_ptr<Endpoint> native);

  const Session session_;
  const EndpointDesc description_;
  const int device_;
  const Timeouts timeouts_;
  const std::unique_ptr<Endpoint> native_;
  OwnMemory memory_;
  ImportedMemory imports_;

  base::Mutex mutex_;
  base::UniqueFd port_holder_ ABSL_GUARDED_BY(mutex_);
  uint16_t port_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Context> context_ ABSL_GUARDED_BY(mutex_);
  std::vector<Stream> idle_streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_LOCAL_ENDPOINT_H_
