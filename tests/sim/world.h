#ifndef NPULINK_TESTS_SIM_WORLD_H_
#define NPULINK_TESTS_SIM_WORLD_H_

// Two machines with a daemon and three processes each, and all that may happen to them.

#include <array>
#include <deque>
#include <map>
#include <memory>

#include "tests/sim/application.h"

namespace npulink::sim {

class World {
 public:
  static constexpr int kSeats = 3 * kMachines;

  World(uint64_t seed, Successes& successes);
  // Ends the processes, checks that nothing of them is left, and ends the daemons.
  ~World();

  Timeline& time() { return time_; }
  // Checks the fences at each step.
  void Run(Clock::duration time);

  int AnySeat() { return static_cast<int>(time_.Below(busy_seats_)); }
  // The process in a seat links to another.
  void Link(int from, int to, std::chrono::milliseconds timeout, Done done = nullptr);
  // While nothing goes wrong, pairs link to each other at once, and each link must work. If the
  // daemons have not met yet, both dial, and the calls take different connections.
  void CheckCrossingLinks();
  // One thing that a process or the operator might do, and one that might go wrong.
  void Act();
  void Harm();
  // The other machine says this to that one. Guarantees that need an honest peer no longer hold.
  void Lie(int machine, const v1::PeerMessage& message);
  // With no more faults, all calls must end, every link must settle, and a new one must work.
  void CheckRecovery();

 private:
  struct Seen {
    daemon::ChannelState state{};
    uint64_t remote_incarnation = 0;
  };

  static int MachineOf(int seat) { return seat % kMachines; }
  static daemon::LinkTarget TargetOf(int seat);
  std::chrono::milliseconds AnyTimeout();
  // Null unless it is attached to a daemon that runs.
  Application* Active(int seat);
  // The process with which the link was made, if there is a link.
  Application* OtherEnd(Application& own, int seat);

  void StartDaemon(int machine);
  void StopDaemon(int machine, bool silently);
  void StartProcess(int seat);
  void AttachSoon(int seat);
  void RestartProcess(int seat);
  void HandOverSoon();
  // Two pulls that are one piece of work, and often a restart of their source between them.
  void PullLayers(int from, int to, const Application& source);
  void CheckDisplacement(const daemon::Channel& channel, daemon::ChannelState before);
  void OnChange(int machine, const daemon::Channel& channel);
  // Empty if every link is faulted, or ready and known as such at its other end.
  std::string Unsettled();

  Timeline time_;
  // The last two seats have the cluster ids of others. They stay idle in half of the seeds.
  const int busy_seats_ = time_.OneIn(2) ? kSeats : kSeats - 2;
  Network network_{time_};
  // For what processes and operators do later.
  Loop script_{time_};
  Successes& successes_;
  uint64_t last_tag_ = 1 << 20;
  std::array<std::unique_ptr<Daemon>, kMachines> daemons_;
  std::array<std::map<uint64_t, Seen>, kMachines> seen_;
  // The latest link that was closed while it was ready, and the step in which that happened.
  struct {
    uint64_t step = 0;
    const daemon::Endpoint* endpoint = nullptr;
    uint64_t remote_incarnation = 0;
  } closed_;
  // By incarnation, from 1. The dead stay, since others may still be asked about their memory.
  std::deque<Application> processes_;
  std::array<Application*, kSeats> seats_{};
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_WORLD_H_
