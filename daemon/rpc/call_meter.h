// Charges a tenant for the calls that are open on one of its connections.
//
// gRPC shows a call only once its request is whole, and keeps any number of bytes until then. So
// the meter follows the headers of the HTTP/2 frames (RFC 9113) on their way to and from gRPC.

#ifndef NPULINK_DAEMON_RPC_CALL_METER_H_
#define NPULINK_DAEMON_RPC_CALL_METER_H_

#include <cstdint>
#include <memory>

#include "absl/container/flat_hash_map.h"

#include "absl/strings/string_view.h"
#include "daemon/security/frame_scanner.h"
#include "daemon/tenant/account.h"

namespace npulink::daemon {

class CallMeter {
 public:
  // About what gRPC keeps for a call, beside its messages.
  static constexpr uint64_t kBytesPerCall = 16 << 10;

  // A call and the bytes that it has sent count as the account's memory until it ends.
  explicit CallMeter(std::shared_ptr<Account> account) : account_(std::move(account)) {}
  CallMeter(const CallMeter&) = delete;
  CallMeter& operator=(const CallMeter&) = delete;
  ~CallMeter();

  // The result is false if the account has no room for them.
  [[nodiscard]] bool OnBytesFromClient(absl::string_view bytes);
  void OnBytesToClient(absl::string_view bytes);

 private:
  void EndCall(uint32_t stream);

  const std::shared_ptr<Account> account_;
  FrameScanner from_client_{FrameScanner::kClientPrefaceBytes};
  FrameScanner to_client_{0};
  // This is what each open call has been charged, by its stream.
  absl::flat_hash_map<uint32_t, uint64_t> calls_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_CALL_METER_H_
