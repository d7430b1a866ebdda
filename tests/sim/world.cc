#include "tests/sim/world.h"

#include "absl/strings/str_cat.h"

namespace npulink::sim {
namespace {

using daemon::Channel;
using daemon::ChannelState;

// They are large, so all seeds share them.
std::shared_ptr<ipc::SessionRing> RingOf(int seat) {
  static std::array<std::shared_ptr<ipc::SessionRing>, World::kSeats> rings;
  if (rings.at(seat) == nullptr) rings.at(seat) = test::NewRing();
  return rings.at(seat);
}

}  // namespace

World::World(uint64_t seed, Successes& successes) : time_(seed), successes_(successes) {
  for (int machine = 0; machine < kMachines; ++machine) StartDaemon(machine);
  for (int seat = 0; seat < kSeats; ++seat) {
    StartProcess(seat);
    seats_[seat]->Attach(*daemons_[MachineOf(seat)]);
  }
}

World::~World() {
  for (Application* process : seats_) process->Kill();
  const Clock::time_point thaw = std::max(network_.host(0).io.thaw(), network_.host(1).io.thaw());
  Run(std::max(thaw, time_.now()) - time_.now() + 1s);
  for (const Application& process : processes_) {
    if (process.IsHeldByDaemon()) time_.Violate("the memory of a dead process is still held");
  }
  for (int machine = 0; machine < kMachines; ++machine) {
    if (!seen_[machine].empty()) time_.Violate("a channel has outlived its process");
    if (daemons_[machine] != nullptr) StopDaemon(machine, true);
  }
  script_.FreezeUntil(Clock::time_point::max());
  // What was on its way still holds connections.
  while (time_.Step(time_.now() + 60s)) {
  }
}

void World::Run(Clock::duration time) {
  for (const Clock::time_point end = time_.now() + time; time_.Step(end);) {
    for (const Application* process : seats_) process->CheckFences();
  }
  for (const Application* process : seats_) {
    if (process->session() != nullptr) process->session()->CheckDeadlines();
  }
}

daemon::LinkTarget World::TargetOf(int seat) {
  // One id is shared across the machines, and one within a machine.
  constexpr std::array<uint64_t, kSeats> kClusterIds = {0, 1, 2, 3, 1, 3};
  return {kClusterIds.at(seat), absl::StrCat(IpOf(MachineOf(seat)), ":", 26000 + seat)};
}

std::chrono::milliseconds World::AnyTimeout() {
  constexpr std::array kTimeouts = {1ms, 20ms, 500ms, 500ms, 4000ms};
  return kTimeouts[time_.Below(kTimeouts.size())];
}

Application* World::Active(int seat) {
  const bool frozen = network_.host(MachineOf(seat)).io.thaw() > time_.now();
  return frozen || seats_[seat]->session() == nullptr ? nullptr : seats_[seat];
}

Application* World::OtherEnd(Application& own, int seat) {
  const Channel* link = own.session()->endpoint().LinkTo(TargetOf(seat).cluster_id);
  if (link == nullptr || link->remote.incarnation - 1 >= processes_.size()) return nullptr;
  return &processes_[link->remote.incarnation - 1];
}

void World::StartDaemon(int machine) {
  daemons_[machine] = std::make_unique<Daemon>(network_, machine, [this](uint64_t incarnation) {
    if (incarnation == 0 || incarnation > processes_.size()) return false;
    const Application& process = processes_[incarnation - 1];
    return !process.dead() && process.session() == nullptr;
  });
  daemons_[machine]->plane().channels.Watch(
      [this, machine](const Channel& channel) { OnChange(machine, channel); });
}

void World::StopDaemon(int machine, bool silently) {
  network_.host(machine).mute = silently;
  daemons_[machine]->Disconnect();
  for (int seat = machine; seat < kSeats; seat += kMachines) seats_[seat]->Detach();
  daemons_[machine].reset();
  network_.host(machine).mute = false;
  for (int seat = machine; seat < kSeats; seat += kMachines) seats_[seat]->FailCalls();
}

void World::StartProcess(int seat) {
  const daemon::LinkTarget self = TargetOf(seat);
  seats_[seat] = &processes_.emplace_back(
      time_, successes_, Session::Identity{processes_.size() + 1, self.cluster_id, self.name},
      RingOf(seat));
}

void World::AttachSoon(int seat) {
  script_.At(time_.now() + time_.UpTo(time_.OneIn(4) ? 300ms : 2ms), [this, seat] {
    Application& process = *seats_[seat];
    Daemon* const daemon = daemons_[MachineOf(seat)].get();
    if (daemon != nullptr && !process.dead() && process.session() == nullptr) {
      process.Attach(*daemon);
    }
  });
}

void World::RestartProcess(int seat) {
  seats_[seat]->Kill();
  StartProcess(seat);
  AttachSoon(seat);
}

// A daemon closes the old link and readies the one that replaces it in one step.
void World::CheckDisplacement(const Channel& channel, ChannelState before) {
  if (channel.state == ChannelState::kClosed && before == ChannelState::kReady) {
    closed_ = {time_.trace(), channel.endpoint, channel.remote.incarnation};
  }
  if (!time_.honest || !channel.ready() || closed_.step != time_.trace() ||
      closed_.endpoint != channel.endpoint ||
      closed_.remote_incarnation == channel.remote.incarnation) {
    return;
  }
  const Application& first = processes_[closed_.remote_incarnation - 1];
  const Application& second = processes_[channel.remote.incarnation - 1];
  if (!first.dead() && first.identity().cluster_id == second.identity().cluster_id) {
    time_.Violate("a ready link to a live process was displaced");
  }
}

void World::OnChange(int machine, const Channel& channel) {
  Seen& seen = seen_[machine][channel.id];
  CheckDisplacement(channel, seen.state);
  if (channel.ready() && seen.state == ChannelState::kFaulted) {
    time_.Violate("a faulted link has resumed");
  }
  if (channel.ready() && seen.state == ChannelState::kSuspended) {
    ++successes_.resumed_links;
    if (seen.remote_incarnation != channel.remote.incarnation) {
      time_.ViolateIfHonest("a link has resumed with another process");
    }
  }
  seen = {channel.state, channel.remote.incarnation};
  if (channel.state == ChannelState::kClosed) seen_[machine].erase(channel.id);
}

void World::Link(int from, int to, std::chrono::milliseconds timeout, Done done) {
  Application* const own = Active(from);
  if (own == nullptr) return;
  own->session()->Link(
      TargetOf(to), timeout, [this, done = std::move(done)](const absl::Status& result) {
        successes_.refused_duplicates += absl::IsFailedPrecondition(result) ? 1 : 0;
        if (done != nullptr) done(result);
      });
}

void World::CheckCrossingLinks() {
  constexpr std::array<std::pair<int, int>, 8> kCalls = {
      {{0, 1}, {1, 0}, {2, 3}, {3, 2}, {0, 3}, {3, 0}, {0, 2}, {2, 0}}};
  const auto check = [this](const absl::Status& result) {
    if (!result.ok() && !absl::IsAlreadyExists(result)) {
      time_.Violate(absl::StrCat("links that crossed do not work: ", result.ToString()));
    }
  };
  for (const auto& call : kCalls) {
    script_.At(time_.now() + time_.UpTo(time_.OneIn(2) ? 100us : 3ms),
               [this, call, check] { Link(call.first, call.second, 1000ms, check); });
  }
  Run(1100ms);
  for (const auto& [from, to] : kCalls) seats_[from]->Pull(*seats_[to], 1000ms, check);
  Run(1100ms);
}

void World::PullLayers(int from, int to, const Application& source) {
  Application& own = *seats_[from];
  const uint64_t link = own.session()->endpoint().LinkTo(source.identity().cluster_id)->handle;
  const auto second_layer = [this, from, link, &own, &source] {
    if (Active(from) == &own) own.Pull(source, AnyTimeout(), nullptr, link);
  };
  own.Pull(
      source, AnyTimeout(),
      [this, from, to, second_layer](const absl::Status& first) {
        if (!first.ok()) return;
        if (time_.OneIn(2)) return script_.At(time_.now() + time_.Delay(), second_layer);
        script_.At(time_.now(), [this, to] { RestartProcess(to); });
        script_.At(time_.now() + 3ms, [this, from, to, second_layer] {
          Link(from, to, 500ms, [this, second_layer](const absl::Status& linked) {
            successes_.restarts_between_layers += linked.ok() ? 1 : 0;
            script_.At(time_.now(), second_layer);
          });
        });
      },
      link);
}

void World::HandOverSoon() {
  const int source = AnySeat();
  const auto hand_over = std::make_shared<HandOver>(
      HandOver{++last_tag_, TargetOf(source).cluster_id, time_.OneIn(2) ? 1U : 2U});
  script_.At(time_.now() + time_.Delay(), [this, source, hand_over] {
    if (Application* own = Active(source)) own->Offer(hand_over, AnyTimeout());
  });
  for (uint32_t rank = 0; rank < hand_over->parts; ++rank) {
    script_.At(time_.now() + time_.Delay(), [this, hand_over, rank] {
      if (Application* own = Active(AnySeat())) own->Claim(hand_over, rank, AnyTimeout());
    });
  }
}

void World::Act() {
  const int from = AnySeat();
  const int to = AnySeat();
  Application* const own = Active(from);
  if (own == nullptr) return;
  Application* const other = OtherEnd(*own, to);
  const uint64_t choice = time_.Below(16);
  if (choice < 3) return HandOverSoon();
  if (choice == 3) return own->CancelLatest();
  if (choice == 4) return own->Recycle(time_.OneIn(2));
  if (choice < 7 || other == nullptr) {
    if (time_.OneIn(4)) Link(to, from, AnyTimeout());
    return Link(from, to, AnyTimeout());
  }
  if (choice < 9) {
    daemon::LinkTarget target = TargetOf(to);
    if (time_.OneIn(2)) target.name.clear();
    const bool force = time_.OneIn(2);
    return own->session()->Unlink(target, force, AnyTimeout());
  }
  if (choice == 9 && time_.honest) return PullLayers(from, to, *other);
  choice < 13 ? own->Push(*other, AnyTimeout()) : own->Pull(*other, AnyTimeout());
}

void World::Harm() {
  const int seat = AnySeat();
  const int machine = MachineOf(seat);
  // On both sides of the heartbeat's limit.
  const Clock::duration time = time_.UpTo(time_.OneIn(3) ? 2 * kSilenceLimit : 40ms);
  switch (time_.Below(7)) {
    case 0:
      return network_.Partition(time);
    case 1:
      return network_.StallOne(time);
    case 2:
    case 3:
      return network_.BreakOne();
    case 4:
      network_.host(machine).control.FreezeUntil(time_.now() + time);
      return network_.host(machine).io.FreezeUntil(time_.now() + time);
    case 5:
      return RestartProcess(seat);
    default:
      if (daemons_[machine] == nullptr) return;
      StopDaemon(machine, time_.OneIn(3));
      return script_.At(time_.now() + time, [this, machine] {
        StartDaemon(machine);
        for (int own = machine; own < kSeats; own += kMachines) AttachSoon(own);
      });
  }
}

void World::Lie(int machine, const v1::PeerMessage& message) {
  time_.honest = false;
  network_.Inject(machine, message);
}

std::string World::Unsettled() {
  for (int seat = 0; seat < kSeats; ++seat) {
    if (Active(seat) == nullptr || !seats_[seat]->session()->idle()) return "calls go on";
  }
  for (int seat = 0; seat < kSeats; ++seat) {
    for (const auto& [cluster, link] : seats_[seat]->session()->endpoint().links) {
      if (link->state == ChannelState::kFaulted) continue;
      const std::string name = absl::StrCat("the link from ", seat, " to ", cluster);
      if (!link->ready()) return name + " stays suspended";
      const int machine = MachineOf(link->peer->is_self() ? seat : seat + 1);
      const Channel* other = daemons_[machine]->plane().channels.Find(link->remote.channel);
      if (other == nullptr || !other->ready() || other->remote.channel != link->id ||
          other->endpoint->owner.incarnation != link->remote.incarnation) {
        return name + " has no other half";
      }
    }
  }
  return "";
}

void World::CheckRecovery() {
  // The longest fault, and the time to notice it, must pass before things count as settled.
  Run(3 * kSilenceLimit + 1s);
  for (int second = 0; !Unsettled().empty(); ++second) {
    if (second == 60) time_.Violate(Unsettled());
    Run(1s);
  }

  const int from = AnySeat();
  const int to = AnySeat();
  absl::Status result = absl::UnknownError("nothing has happened");
  // A connection that a lost machine left behind shows as lost only once it is used.
  for (int attempt = 0; attempt < 5 && !result.ok(); ++attempt) {
    Link(from, to, 1000ms, [&](const absl::Status& linked) { result = linked; });
    Run(1100ms);
    if (absl::IsFailedPrecondition(result)) {
      // Another process with the same id is in the way, at one end or the other.
      seats_[from]->session()->Unlink({TargetOf(to).cluster_id}, true, 1000ms);
      seats_[to]->session()->Unlink({TargetOf(from).cluster_id}, true, 1000ms);
      Run(1100ms);
    }
    if (!result.ok() && !absl::IsAlreadyExists(result)) continue;
    seats_[from]->Pull(*seats_[to], 1000ms, [&](const absl::Status& pulled) { result = pulled; });
    Run(1100ms);
    // The source may have left its cache unregistered.
    if (absl::IsNotFound(result)) seats_[to]->Recycle(false);
  }
  if (!result.ok()) time_.Violate(absl::StrCat("a new link does not work: ", result.ToString()));
}

}  // namespace npulink::sim
