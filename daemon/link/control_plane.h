// Peers, names, channels and links, wired together. It has no thread, clock or socket of its own,
// so the simulation runs the very same.

#ifndef NPULINK_DAEMON_LINK_CONTROL_PLANE_H_
#define NPULINK_DAEMON_LINK_CONTROL_PLANE_H_

#include <chrono>
#include <utility>

#include "daemon/channel/arbiter.h"
#include "daemon/channel/rendezvous.h"
#include "daemon/link/linker.h"
#include "daemon/link/resumer.h"
#include "daemon/link/unlinker.h"

namespace npulink::daemon {

// Created and used on the control loop.
struct ControlPlane {
  struct Options {
    Tenancy tenancy;
    bool strict_roce = false;
    std::chrono::milliseconds silence_limit{};
    DialPeer dial;
    Resumer::IsAwaited is_awaited;
  };

  ControlPlane(driver::Executor& loop, DataPlane& data_plane, Topology layout, Options options)
      : tenants(options.tenancy),
        topology(std::move(layout)),
        peers(loop, data_plane, topology, options.strict_roce, options.silence_limit,
              std::move(options.dial)),
        names(topology),
        directory(loop, topology, names),
        channels(loop, peers.boot()),
        arbiter(loop, channels),
        handles(loop, channels),
        rendezvous(loop, topology, peers, channels, arbiter, handles, tenants),
        resumer(loop, peers, channels, std::move(options.is_awaited)),
        linker(loop, peers, channels, arbiter, names, directory),
        unlinker(loop, peers, channels, names) {
    peers.Subscribe(rendezvous);
    peers.Subscribe(channels);
    peers.Subscribe(arbiter);
    peers.Subscribe(linker);
    peers.Subscribe(unlinker);
    peers.Subscribe(resumer);
  }

  Tenants tenants;
  Topology topology;
  PeerTable peers;
  NameTable names;
  Directory directory;
  ChannelTable channels;
  Arbiter arbiter;
  Handles handles;
  Rendezvous rendezvous;
  // Before the linker, so that a link is in the journal by the time that its caller is told of it.
  Resumer resumer;
  Linker linker;
  Unlinker unlinker;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_CONTROL_PLANE_H_
