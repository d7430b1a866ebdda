// The daemon's state: everything that the control loop owns, without gRPC and without sockets of
// its own making.

#ifndef NPULINK_DAEMON_CORE_H_
#define NPULINK_DAEMON_CORE_H_

#include <memory>
#include <utility>

#include "daemon/control_plane.h"
#include "daemon/session/session_table.h"
#include "daemon/settings.h"
#include "daemon/trust/tls.h"
#include "daemon/upkeep/drain.h"
#include "daemon/upkeep/prober.h"

namespace npulink::daemon {

// Created and used on the control loop.
struct Core : ControlPlane {
  Core(driver::EventLoop& loop, Settings chosen, Devices& node_devices, Fabric& node_fabric,
       Topology layout, DialWire dial)
      : ControlPlane(
            loop, node_fabric, std::move(layout),
            {.tenancy = chosen.tenancy,
             .strict_roce = chosen.strict_roce,
             .silence_limit = std::chrono::milliseconds(chosen.peer_timeout_ms),
             .dial = std::move(dial),
             .is_awaited = [this](uint64_t incarnation) { return sessions.Awaits(incarnation); }}),
        control(loop),
        settings(std::move(chosen)),
        devices(node_devices),
        ledger(node_fabric.ledger()),
        fabric(node_fabric),
        sessions({control, devices, fabric, peers, names, channels, tenants, resumer}) {
    peers.Subscribe(prober);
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
  Doorkeeper doorkeeper{tenants};
  const Ledger& ledger;
  Fabric& fabric;
  std::shared_ptr<const Tls> tls;
  SessionTable sessions;
  Prober prober{sessions.context()};
  Drain drain{control, fabric, sessions, topology.local().node_id};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CORE_H_
