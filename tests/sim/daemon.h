#ifndef NPULINK_TESTS_SIM_DAEMON_H_
#define NPULINK_TESTS_SIM_DAEMON_H_

// One run of a daemon: the real control plane, paths, transfer engines and multi-rail lanes, on a
// simulated machine.

#include <functional>
#include <string>

#include "daemon/link/control_plane.h"
#include "tests/sim/network.h"

namespace npulink::sim {

inline constexpr std::chrono::milliseconds kSilenceLimit{3000};

std::string IpOf(int machine);

class Daemon final : public daemon::DataPlane {
 public:
  // `may_return` says whether a process of that incarnation lives, and has yet to attach.
  Daemon(Network& network, int machine, std::function<bool(uint64_t)> may_return);
  // Its processes must have detached.
  ~Daemon() override;

  daemon::ControlPlane& plane() { return plane_; }
  Network::Host& host() { return network_.host(machine_); }
  // The first step of its end. Peers take it for a lost daemon, and not for dead processes.
  void Disconnect();

  driver::Executor& NextLoop() override { return host().io; }
  absl::Status Prepare(const std::string& /*transport*/, const std::string& /*ip*/) override {
    return absl::OkStatus();
  }

 private:
  // The second rail takes the way between two loops, although both are the same one here.
  driver::Executor* LoopOfRail(driver::Executor& home, size_t rail) override {
    return rail == 0 ? nullptr : &home;
  }
  absl::StatusOr<LaneFactory> FactoryOf(const std::string& transport,
                                        driver::Executor& loop) override;

  Network& network_;
  const int machine_;
  daemon::ControlPlane plane_;
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_DAEMON_H_
