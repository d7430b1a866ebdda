// HIXL on npulink: one-sided reads and writes of another process's memory, by address.
//
// Every call may come from any thread. After a failure, aclGetRecentErrMsg() names the cause.
// docs/vendor/hixl.md lists how this library differs from the vendor's.

#ifndef NPULINK_CANN_HIXL_HIXL_H_
#define NPULINK_CANN_HIXL_HIXL_H_

#include <map>
#include <memory>
#include <vector>

#include "hixl/hixl_types.h"

namespace hixl {

class ASCEND_FUNC_VISIBILITY Hixl {
 public:
  Hixl();
  Hixl(const Hixl&) = delete;
  Hixl& operator=(const Hixl&) = delete;
  // Finalizes.
  ~Hixl();

  // `local_engine` is `ip` or `[ipv6]`, with `:port` if others are to connect to it. A repeat that
  // succeeds replaces the engine.
  Status Initialize(const AscendString& local_engine,
                    const std::map<AscendString, AscendString>& options);
  // Closes all connections, and fences and deregisters all memory.
  void Finalize();

  // The memory stays the caller's, and must stay mapped until it is deregistered.
  Status RegisterMem(const MemDesc& mem, MemType type, MemHandle& mem_handle);
  // Cancels the transfers that use the memory, the peers' too, and returns when it is fenced.
  Status DeregisterMem(MemHandle mem_handle);

  // Lets this engine transfer to the other and notify it, but not the reverse.
  Status Connect(const AscendString& remote_engine, int32_t timeout_in_millis = 1000);
  // Also cancels, fences and releases the connection's requests.
  Status Disconnect(const AscendString& remote_engine, int32_t timeout_in_millis = 1000);

  // These only queue the work. A name's tasks run in order, and its status is that of the latest.
  Status ConnectAsync(const AscendString& remote_engine, int32_t timeout_in_millis = 1000);
  Status DisconnectAsync(const AscendString& remote_engine, int32_t timeout_in_millis = 1000);
  Status GetAsyncConnectStatus(const AscendString& remote_engine, AsyncConnectStatus& status);
  Status GetAsyncConnectStatus(std::map<AscendString, AsyncConnectStatus>& statuses);

  // Blocks until every byte is in place or the transfer is fenced.
  Status TransferSync(const AscendString& remote_engine, TransferOp operation,
                      const std::vector<TransferOpDesc>& op_descs,
                      int32_t timeout_in_millis = 1000);
  // Takes only registered memory. To give a request up, disconnect.
  Status TransferAsync(const AscendString& remote_engine, TransferOp operation,
                       const std::vector<TransferOpDesc>& op_descs,
                       const TransferArgs& optional_args, TransferReq& req);
  // Neither blocks. A request is released once it has been reported as COMPLETED or FAILED.
  Status GetTransferStatus(const TransferReq& req, TransferStatus& status);
  Status GetTransferStatus(const GetTransferStatusArgs& args, std::vector<TransferResult>& results);

  // Returns when the other engine can get it. After TIMEOUT it may still arrive.
  Status SendNotify(const AscendString& remote_engine, const NotifyDesc& notify,
                    int32_t timeout_in_millis = 1000);
  // Replaces `notifies` with all that have come, in order. It does not wait for more.
  Status GetNotifies(std::vector<NotifyDesc>& notifies);

  static Status GetCapability(FeatureType feature_type, int32_t& value);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hixl

#endif  // NPULINK_CANN_HIXL_HIXL_H_
