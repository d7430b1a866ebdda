// The daemon's state: everything that the control loop owns, without gRPC and without sockets of
// its own making.

#ifndef NPULINK_DAEMON_CORE_H_
#define NPULINK_DAEMON_CORE_H_

#include <string>
#include <utility>

#include "daemon/channel/rendezvous.h"
#include "daemon/link/linker.h"
#include "daemon/link/unlinker.h"
#include "daemon/session/session_table.h"
#include "daemon/settings.h"
#include "daemon/upkeep/drain.h"
#include "daemon/upkeep/prober.h"
#include "daemon/trust/tls.h"

namespace npulink::daemon {

// Created and used on the control loop.
struct Core {
  Core(driver::EventLoop& loop, Settings chosen, Devices& node_devices, Fabric& node_fabric,
       Topology layout, DialWire dial)
      : control(loop),
        settings(std::move(chosen)),
        devices(node_devices),
        ledger(node_fabric.ledger()),
        fabric(node_fabric),
        topology(std::move(layout)),
        peers(control, fabric, topology, settings.strict_roce,
              std::chrono::milliseconds(settings.peer_timeout_ms), std::move(dial)),
        sessions({control, devices, fabric, peers, names, channels, tenants, resumer}) {
    peers.Subscribe(rendezvous);
    peers.Subscribe(channels);
    peers.Subscribe(linker);
    peers.Subscribe(unlinker);
    peers.Subscribe(prober);
    peers.Subscribe(resumer);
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
  Tenants tenants{settings.tenancy};
  Doorkeeper doorkeeper{tenants};
  const Ledger& ledger;
  Fabric& fabric;
  Topology topology;
  // Null without TLS.
  std::shared_ptr<const Tls> tls;
  PeerTable peers;
  NameTable names{topology};
  Directory directory{control, topology, names};
  ChannelTable channels{control};
  Handles handles{control, channels};
  Rendezvous rendezvous{control, topology, peers, channels, handles, tenants};
  Linker linker{control, peers, channels, names, directory};
  Unlinker unlinker{control, peers, channels, names};
  Resumer resumer{control, peers, channels,
                  [this](uint64_t incarnation) { return sessions.Awaits(incarnation); }};
  SessionTable sessions;
  Prober prober{sessions.context()};
  Drain drain{control, fabric, sessions, topology.local().node_id};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CORE_H_
