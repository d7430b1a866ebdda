#ifndef NPULINK_TESTS_SIM_SESSION_H_
#define NPULINK_TESTS_SIM_SESSION_H_

// What a session and the client library do for a simulated process: its endpoint, its tasks on the
// real task runner, and the watch that each call ends once and in time.

#include <functional>
#include <map>
#include <memory>

#include "daemon/link/journal.h"
#include "daemon/ring/task_runner.h"
#include "tests/sim/daemon.h"
#include "tests/support/bare_client.h"

namespace npulink::sim {

inline constexpr uint32_t kEndpoint = 1;

using Done = std::function<void(const absl::Status&)>;

class Session {
 public:
  struct Identity {
    uint64_t incarnation = 0;
    uint64_t cluster_id = 0;
    std::string name;
  };

  // Restores the links that the ring's journal holds.
  Session(Timeline& time, Daemon& daemon, const Identity& identity,
          std::shared_ptr<ipc::SessionRing> ring);
  ~Session();

  daemon::Endpoint& endpoint() { return *endpoint_; }
  daemon::AddressSpace& space() { return owner_.resources->space; }
  std::weak_ptr<const void> memory() const { return owner_.resources; }

  // Gives its ticket.
  uint32_t Start(ipc::Task task, const test::Words& source, const test::Words& destination,
                 Done done);
  void Cancel(uint32_t ticket) { runner_->Cancel(ticket, absl::CancelledError("cancelled")); }
  void Link(const daemon::LinkTarget& target, std::chrono::milliseconds timeout, Done done);
  void Unlink(const daemon::LinkTarget& target, bool force, std::chrono::milliseconds timeout);
  void Release(uint64_t region, uint64_t cache, Done fenced);

  bool idle() const { return calls_->empty(); }
  void CheckDeadlines() const;
  // For a process whose daemon has gone: what was under way, which it is to fail when this is gone.
  std::vector<Done> TakeCalls();

 private:
  struct Call {
    const char* what;
    Clock::time_point began;
    Clock::duration timeout;
    Done done;
  };
  using Calls = std::map<uint32_t, Call>;

  // The result ends the call, if this still lives.
  Done Begin(const char* what, Clock::duration timeout, Done done);
  void End(uint32_t ticket, const absl::Status& result);

  Timeline& time_;
  Daemon& daemon_;
  const std::shared_ptr<ipc::SessionRing> ring_;
  daemon::Owner owner_;
  const std::shared_ptr<daemon::Endpoint> endpoint_;
  std::shared_ptr<daemon::CallServer> call_server_;
  std::shared_ptr<daemon::TaskRunner> runner_;
  const std::shared_ptr<Calls> calls_ = std::make_shared<Calls>();
  uint32_t last_ticket_ = 0;
  uint32_t arena_used_ = 0;
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_SESSION_H_
