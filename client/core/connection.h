// A session's connection to its node's daemon, over all the runs of that daemon. Thread-safe.

#ifndef NPULINK_CLIENT_CORE_CONNECTION_H_
#define NPULINK_CLIENT_CORE_CONNECTION_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/line.h"
#include "client/core/memory_sharing.h"
#include "client/core/shared_ring.h"
#include "client/core/threads.h"
#include "client/core/visible_devices.h"
#include "proto/ipc/status_macros.h"

namespace npulink::v1 {
class AttachResponse;
}

namespace npulink::internal {

class Connection {
 public:
  // Gives the daemon the ring, which must outlive this, and attaches. It waits for a daemon that
  // has not started yet: for $NPULINK_WAIT_MS, or three seconds.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& socket,
                                                          const SharedRing& ring);

  const VisibleDevices& devices() const { return devices_; }
  const std::string& soc_name() const { return soc_name_; }
  MemorySharing& sharing() const { return *sharing_; }
  // By vendor call.
  const std::map<std::string, std::string>& refusals() const { return refusals_; }

  // The latest line on which the session was whole. It may have ended.
  std::shared_ptr<const Line> line() const;
  // The same, after waiting for a daemon that is away.
  absl::StatusOr<std::shared_ptr<const Line>> AwaitLine(Deadline deadline) const;

  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::Message& response,
                    std::chrono::milliseconds timeout) const {
    const Deadline deadline = Clock::now() + timeout;
    ASSIGN_OR_RETURN(const std::shared_ptr<const Line> current, AwaitLine(deadline));
    return current->Call(request, response, TimeLeft(deadline));
  }

  // Ends the session for good.
  void Close();
  bool closed() const;

  // The rest is for the one thread that attaches again. Each loss is noted once, and then each
  // failure to come back.
  Absence NoteAbsence(const absl::Status& failure = absl::OkStatus());
  // A line to a daemon that has attached the session, but knows none of its objects. An earlier one
  // that was not adopted is first seen to its end, since two sessions must not share the ring.
  absl::StatusOr<std::shared_ptr<const Line>> Redial();
  void Adopt(std::shared_ptr<const Line> line);
  // Ends early if the connection is closed.
  void Rest(std::chrono::milliseconds time) const;

 private:
  Connection(std::string socket, const SharedRing& ring, uint64_t incarnation,
             std::chrono::milliseconds patience);

  absl::StatusOr<v1::AttachResponse> Attach(const Line& line, bool returning) const;
  void Learn(const v1::AttachResponse& response);

  const std::string socket_;
  const SharedRing& ring_;
  const uint64_t incarnation_;
  const std::chrono::milliseconds patience_;
  // From the first daemon.
  std::string driver_;
  VisibleDevices devices_;
  std::string soc_name_;
  std::unique_ptr<MemorySharing> sharing_;
  std::map<std::string, std::string> refusals_;

  mutable std::mutex mutex_;  // Guards the rest.
  mutable std::condition_variable changed_;
  std::shared_ptr<const Line> line_;
  std::shared_ptr<const Line> candidate_;
  Absence absence_;
  bool closed_ = false;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CONNECTION_H_
