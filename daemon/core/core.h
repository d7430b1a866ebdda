// The daemon's state: everything that the control loop owns, without gRPC and without sockets of
// its own making.

#ifndef NPULINK_DAEMON_CORE_CORE_H_
#define NPULINK_DAEMON_CORE_CORE_H_

#include <memory>
#include <utility>
#include <vector>

#include "daemon/admin/drain.h"
#include "daemon/admin/prober.h"
#include "daemon/admin/state_files.h"
#include "daemon/channel/channel_log.h"
#include "daemon/link/control_plane.h"
#include "daemon/link/link_failures.h"
#include "daemon/security/tls.h"
#include "daemon/session/session_table.h"
#include "daemon/settings/settings.h"

namespace npulink::daemon {

// Created and used on the control loop.
struct Core : ControlPlane {
  Core(driver::EventLoop& loop, Settings chosen, Devices& node_devices,
       ThreadedDataPlane& node_data_plane, Topology layout, DialPeer dial)
      : ControlPlane(
            loop, node_data_plane, std::move(layout),
            {.tenancy = chosen.tenancy,
             .strict_roce = chosen.strict_roce,
             .silence_limit = std::chrono::milliseconds(chosen.peer_timeout_ms),
             .dial = std::move(dial),
             .is_awaited = [this](uint64_t incarnation) { return sessions.Awaits(incarnation); }}),
        control(loop),
        settings(std::move(chosen)),
        devices(node_devices),
        stats(node_data_plane.stats()),
        data_plane(node_data_plane),
        sessions({control, devices, data_plane, peers, names, channels, tenants, resumer}) {
    peers.Subscribe(prober);
    LogChannels(control, channels);
  }

  // It is Linker::Link, with the results recorded for operators.
  void Link(Endpoint& endpoint, const std::vector<LinkTarget>& targets,
            std::chrono::milliseconds timeout, Batch::Done done) {
    linker.Link(
        endpoint, targets, timeout,
        [failures = link_failures, user = endpoint.owner.uid, session = endpoint.owner.session,
         targets, done = std::move(done)](const Batch& batch) mutable {
          for (size_t index = 0; index < targets.size(); ++index)
            failures->Record(user, session, targets[index], batch.results[index]);
          done(batch);
        });
  }

  // The peers go first, so that they take this for a lost daemon and not for dead applications.
  void Close() {
    peers.Close();
    sessions.Close();
  }

  driver::EventLoop& control;
  const driver::Clock::time_point started = control.Now();
  const Settings settings;
  Devices& devices;
  ConnectionLimiter limiter{tenants};
  const TransferStats& stats;
  ThreadedDataPlane& data_plane;
  std::shared_ptr<const Tls> tls;
  // This says why the latest reload left old files in force.
  absl::Status reload_result;
  StateFiles state{settings.state_dir, settings.socket};
  // Calls under way share it, since the linker ends the last of them after these members have gone.
  const std::shared_ptr<LinkFailures> link_failures = std::make_shared<LinkFailures>(control);
  SessionTable sessions;
  Prober prober{sessions.context()};
  Drain drain{control, data_plane, sessions, topology.local().node_id};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CORE_CORE_H_
