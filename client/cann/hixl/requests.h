// The transfers that an engine has started, until the program has seen them end. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CANN_HIXL_REQUESTS_H_
#define NPULINK_CLIENT_CANN_HIXL_REQUESTS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cann/common/handle_table.h"
#include "client/cann/hixl/connections.h"
#include "hixl/hixl_types.h"
#include "npulink/operation.h"

namespace npulink::hixl {

class Requests {
 public:
  struct Report {
    ::hixl::TransferReq handle = nullptr;
    const void* user_data = nullptr;
    // Empty while it is under way.
    std::optional<absl::Status> result;
  };

  // Which hears of the failures.
  explicit Requests(Connections& connections) : connections_(connections) {}

  ::hixl::TransferReq Add(Operation operation, std::string remote, uint64_t cluster_id,
                          const void* user_data);

  // These release what they report as ended. kInvalidArgument for an unknown handle.
  absl::StatusOr<Report> Poll(::hixl::TransferReq handle);
  // In the order of Add.
  std::vector<Report> PollAll(const ::hixl::GetTransferStatusArgs& filter);

  // Fences and releases all requests to the name. The only error is kDataLoss.
  absl::Status Cancel(const std::string& remote);

 private:
  struct Request {
    Operation operation;
    std::string remote;
    uint64_t cluster_id = 0;
    const void* user_data = nullptr;
    uint64_t number = 0;
  };

  Connections& connections_;
  std::atomic<uint64_t> added_ = 0;
  cann::HandleTable<const Request> table_;
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_REQUESTS_H_
