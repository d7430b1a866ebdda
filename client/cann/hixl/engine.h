// An initialised HIXL instance. Any thread may call it.
//
// A link serves both of its ends, while a connection is one-way. So an engine has two endpoints:
// one makes its links and transfers, and the other only takes those of its clients.

#ifndef NPULINK_CLIENT_CANN_HIXL_ENGINE_H_
#define NPULINK_CLIENT_CANN_HIXL_ENGINE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cann/hixl/connect_pool.h"
#include "client/cann/hixl/connections.h"
#include "client/cann/hixl/options.h"
#include "client/cann/hixl/regions.h"
#include "client/cann/hixl/requests.h"
#include "hixl/hixl_types.h"
#include "npulink/endpoint.h"

namespace npulink::hixl {

using Descriptors = absl::Span<const ::hixl::TransferOpDesc>;

class Engine {
 public:
  // On this thread's current device, or else on the first.
  static absl::StatusOr<std::unique_ptr<Engine>> Open(const Settings& settings);

  // Fences its memory. Calls that are under way fail.
  void Close();

  Regions& regions() { return regions_; }
  Requests& requests() { return requests_; }
  const ConnectPool& pool() const { return pool_; }

  absl::Status Connect(const std::string& remote, std::chrono::milliseconds timeout);
  absl::Status Disconnect(const std::string& remote, std::chrono::milliseconds timeout);
  absl::Status QueueConnect(const std::string& remote, std::chrono::milliseconds timeout);
  absl::Status QueueDisconnect(const std::string& remote, std::chrono::milliseconds timeout);

  absl::Status Transfer(const std::string& remote, ::hixl::TransferOp operation,
                        Descriptors descriptors, std::chrono::milliseconds timeout);
  absl::StatusOr<::hixl::TransferReq> StartTransfer(const std::string& remote,
                                                    ::hixl::TransferOp operation,
                                                    Descriptors descriptors, const void* user_data);

  absl::Status SendNotify(const std::string& remote, const ::hixl::NotifyDesc& notify,
                          std::chrono::milliseconds timeout);
  absl::StatusOr<std::vector<::hixl::NotifyDesc>> TakeNotifies();

 private:
  struct Plan {
    bool read = false;
    uint64_t cluster_id = 0;
    std::vector<Range> local;
    std::vector<Range> remote;
    // Indices into `local`.
    std::vector<size_t> unregistered;
  };

  Engine(Session session, const Settings& settings, std::unique_ptr<Endpoint> dialler,
         std::unique_ptr<Endpoint> listener);

  absl::StatusOr<Plan> Prepare(const std::string& remote, ::hixl::TransferOp operation,
                               Descriptors descriptors, bool may_stage, Deadline deadline);
  absl::Status Run(const Plan& plan, absl::Span<const Range> local, Deadline deadline);
  absl::Status RunStaged(const Plan& plan, Deadline deadline);

  const Session session_;
  const bool stage_unregistered_;
  const std::unique_ptr<Endpoint> dialler_;
  // Null for an engine that is only a client.
  const std::unique_ptr<Endpoint> listener_;
  Regions regions_;
  Connections connections_;
  Requests requests_;
  // Last, since its tasks use the rest.
  ConnectPool pool_;
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_ENGINE_H_
