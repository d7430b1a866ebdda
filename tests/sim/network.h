#ifndef NPULINK_TESTS_SIM_NETWORK_H_
#define NPULINK_TESTS_SIM_NETWORK_H_

// Connections between two simulated machines. Each keeps its order, as TCP does, but they overtake
// each other, stall, and break with what is in flight.

#include <array>
#include <functional>
#include <memory>

#include "daemon/peer/control_stream.h"
#include "driver/transport.h"
#include "tests/sim/timeline.h"

namespace npulink::sim {

inline constexpr int kMachines = 2;
inline constexpr uint32_t kChunkBytes = 2048;

class Connection;
class SimLane;

class Network {
 public:
  // The two threads of a machine's daemon.
  struct Host {
    explicit Host(Timeline& time) : control(time), io(time) {}

    Loop control;
    Loop io;
    // Null while no daemon runs.
    std::function<void(std::shared_ptr<daemon::ControlStream>)> accept;
    // While set, the machine's connections end without a word, as at a loss of power.
    bool mute = false;
  };

  explicit Network(Timeline& time) : time_(time), hosts_{Host(time), Host(time)} {}

  Timeline& time() { return time_; }
  Host& host(int machine) { return hosts_.at(machine); }

  // To the other machine.
  std::shared_ptr<daemon::ControlStream> Dial(int from);
  // With no addresses it is the machine's lane to itself.
  std::unique_ptr<driver::Lane> NewLane(int machine, driver::Lane::Listener& listener,
                                        const driver::LaneOptions& options);

  // Nothing that is sent meanwhile arrives before the end.
  void Partition(Clock::duration time) { healed_ = std::max(healed_, time_.now() + time); }
  Clock::time_point healed() const { return healed_; }
  // Both take one connection between the machines, if there is any.
  void StallOne(Clock::duration time);
  void BreakOne();

  // As if the other machine had said it, on each control stream to this one.
  void Inject(int machine, const v1::PeerMessage& message);

 private:
  friend class SimLane;

  std::shared_ptr<Connection> Connect(int from, int to, Loop Host::*loop);
  std::shared_ptr<Connection> AnyConnection();

  Timeline& time_;
  std::array<Host, kMachines> hosts_;
  Clock::time_point healed_;
  std::vector<std::weak_ptr<Connection>> connections_;
  // The lanes that wait to be dialled, by their descriptions.
  std::map<std::string, SimLane*> listening_;
  uint64_t last_lane_ = 0;
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_NETWORK_H_
