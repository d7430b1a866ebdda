// A session's two sockets to one run of the daemon. Thread-safe.

#ifndef NPULINK_CLIENT_CORE_CONNECTION_H_
#define NPULINK_CLIENT_CORE_CONNECTION_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/control.h"
#include "client/core/fork_guard.h"
#include "client/core/memory_sharing.h"
#include "client/core/shared_ring.h"
#include "client/core/visible_devices.h"
#include "proto/ipc/unique_fd.h"

namespace npulink::internal {

// Never 0.
absl::StatusOr<uint64_t> RandomId();

// Escapes all but printable ASCII, since a message with a string that is not UTF-8 is refused
// whole.
std::string WireText(const std::string& text);

class Connection {
 public:
  // Gives the daemon the ring and attaches.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& socket,
                                                          const SharedRing& ring,
                                                          uint64_t incarnation);

  const VisibleDevices& devices() const { return devices_; }
  const std::string& soc_name() const { return soc_name_; }
  MemorySharing& sharing() const { return *sharing_; }
  // By vendor call.
  const std::map<std::string, std::string>& refusals() const { return refusals_; }

  // For calls that need no session.
  const Control& control() const { return *control_; }
  // Calls a method of the Sessions service in this session's name.
  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::Message& response,
                    std::chrono::milliseconds timeout) const {
    request.set_session(token_);
    return Explain(control_->Call(request, response, timeout));
  }

  absl::Status SendSegment(uint64_t id, int memfd) const;

  // The session is over once the daemon has died or dropped it, or after End. The descriptor then
  // polls as hung up. A daemon that has ended a session touches none of its memory.
  int end_fd() const { return descriptors_.get(); }
  bool HasEnded(std::chrono::milliseconds patience = {}) const;
  absl::Status EndedError() const;
  void End() const;

 private:
  Connection(std::unique_ptr<Control> control, ipc::UniqueFd descriptors, uint64_t token);

  absl::Status Attach(const SharedRing& ring, uint64_t incarnation);
  // Puts the daemon's death in place of whatever gRPC made of it.
  absl::Status Explain(absl::Status status) const;

  std::unique_ptr<Control> control_;
  ipc::UniqueFd descriptors_;
  // A child's copy would hide this process's exec from the daemon.
  ClosedInChildren closed_in_children_;
  uint64_t token_;
  VisibleDevices devices_;
  std::string soc_name_;
  std::unique_ptr<MemorySharing> sharing_;
  std::map<std::string, std::string> refusals_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CONNECTION_H_
