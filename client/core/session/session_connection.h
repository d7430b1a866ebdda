// A session's connection to its node's daemon, over all the runs of that daemon. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_SESSION_CONNECTION_H_
#define NPULINK_CLIENT_CORE_SESSION_SESSION_CONNECTION_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/base/waiting.h"
#include "client/core/memory/visible_devices.h"
#include "client/core/ring/shared_ring.h"
#include "client/core/session/daemon_connection.h"
#include "driver/exporter.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::v1 {
class AttachResponse;
}

namespace npulink::internal {

class SessionConnection {
 public:
  // Gives the daemon the ring, which must outlive this, and attaches. It waits for a daemon that
  // has not started yet: for $NPULINK_WAIT_MS, or three seconds.
  static absl::StatusOr<std::unique_ptr<SessionConnection>> Open(const std::string& socket,
                                                                 const SharedRing& ring);

  const VisibleDevices& devices() const { return devices_; }
  const std::string& soc_name() const { return soc_name_; }
  const std::string& node_address() const { return node_address_; }
  driver::Exporter& exporter() const { return *exporter_; }
  // The entries go by vendor call.
  const std::map<std::string, std::string>& refusals() const { return refusals_; }

  // The latest connection on which the session was whole. It may have ended.
  std::shared_ptr<const DaemonConnection> daemon() const;
  // The same, after waiting for a daemon that is away.
  absl::StatusOr<std::shared_ptr<const DaemonConnection>> AwaitDaemon(Deadline deadline) const;

  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::MessageLite& response,
                    std::chrono::milliseconds timeout) const {
    const Deadline deadline = Clock::now() + timeout;
    ASSIGN_OR_RETURN(const std::shared_ptr<const DaemonConnection> current, AwaitDaemon(deadline));
    return current->Call(request, response, TimeLeft(deadline));
  }

  // Ends the session for good.
  void Close();
  bool closed() const;

  // The rest is for the one thread that attaches again. Each loss is noted once, and then each
  // failure to come back.
  Absence NoteAbsence(const absl::Status& failure = absl::OkStatus());
  // A connection to a daemon that has attached the session, but knows none of its objects. An
  // earlier one that was not adopted is first seen to its end, since two sessions must not share
  // the ring.
  absl::StatusOr<std::shared_ptr<const DaemonConnection>> Redial();
  void Adopt(std::shared_ptr<const DaemonConnection> daemon);
  // Ends early if the connection is closed.
  void Rest(std::chrono::milliseconds time) const;

 private:
  SessionConnection(std::string socket, const SharedRing& ring, uint64_t incarnation,
                    std::chrono::milliseconds patience);

  absl::StatusOr<v1::AttachResponse> Attach(const DaemonConnection& daemon, bool returning) const;
  absl::Status Learn(const v1::AttachResponse& response);

  const std::string socket_;
  const SharedRing& ring_;
  const uint64_t incarnation_;
  const std::chrono::milliseconds patience_;
  // These come from the first daemon.
  std::string driver_;
  VisibleDevices devices_;
  std::string soc_name_;
  std::string node_address_;
  std::unique_ptr<driver::Exporter> exporter_;
  std::map<std::string, std::string> refusals_;

  mutable base::Mutex mutex_;
  mutable std::condition_variable_any changed_;
  std::shared_ptr<const DaemonConnection> daemon_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const DaemonConnection> candidate_ ABSL_GUARDED_BY(mutex_);
  Absence absence_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_SESSION_CONNECTION_H_
