// Puts the daemon together, and takes it apart in an order that leaves no work behind.

#ifndef NPULINK_DAEMON_MAIN_DAEMON_H_
#define NPULINK_DAEMON_MAIN_DAEMON_H_

#include <memory>

#include "absl/status/statusor.h"
#include "daemon/core/core.h"
#include "daemon/discovery/discovery.h"
#include "daemon/metrics/metrics_server.h"
#include "daemon/process/socket_files.h"
#include "daemon/process/watchdog.h"
#include "daemon/rpc/methods.h"
#include "daemon/rpc/server.h"
#include "daemon/security/rechecker.h"
#include "daemon/settings/settings.h"

namespace npulink::daemon {

class Daemon {
 public:
  // It serves from now until it is destroyed. With no inherited sockets, it makes its own.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const Settings& settings, Topology topology,
                                                       std::unique_ptr<driver::Device> device,
                                                       std::unique_ptr<SocketFiles> inherited,
                                                       std::shared_ptr<const Tls> tls);
  ~Daemon();

  // New channels follow it from now on. Those that there are stay, unless their node is not in it.
  absl::Status Adopt(Topology topology);
  // Takes tenants, quotas and the log level from the settings file again, if there is one.
  absl::Status ReloadSettings();
  // Reads the cluster key or the certificates again.
  absl::Status RenewTls();
  // Status and the metrics show it until the next reload.
  void NoteReload(const absl::Status& result);

 private:
  Daemon() = default;
  absl::Status Assemble(const Settings& settings, Topology topology,
                        std::shared_ptr<const Tls> tls);

  std::unique_ptr<SocketFiles> socket_files_;
  std::unique_ptr<driver::Device> device_;
  std::unique_ptr<driver::EventLoop> control_;
  std::unique_ptr<Devices> devices_;
  std::unique_ptr<ThreadedDataPlane> data_plane_;
  std::unique_ptr<Core> core_;
  std::unique_ptr<Rechecker> rechecker_;
  // This is null without etcd.
  std::unique_ptr<Discovery> discovery_;
  Methods methods_;
  std::unique_ptr<MetricsServer> metrics_server_;
  std::unique_ptr<PeerServer> peer_server_;
  std::unique_ptr<LocalServer> local_server_;
  std::unique_ptr<driver::Acceptor> acceptor_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MAIN_DAEMON_H_
