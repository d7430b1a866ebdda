// Turns connections to the descriptor socket into sessions, and ends them with their processes.

#ifndef NPULINK_DAEMON_SESSION_SESSION_TABLE_H_
#define NPULINK_DAEMON_SESSION_SESSION_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "daemon/session/connection_limiter.h"
#include "daemon/session/session.h"
#include "driver/runtime/acceptor.h"

namespace npulink::daemon {

// The object lives on the control loop.
class SessionTable {
 public:
  struct Entry {
    uint64_t token = 0;
    std::unique_ptr<Session> session;
  };

  explicit SessionTable(const Session::Context& context) : context_(context) {}

  absl::Status Serve(base::UniqueFd descriptor_listener);
  // Ends all sessions, and takes no more.
  void Close();

  absl::Status Attach(uid_t caller, const v1::AttachRequest& request);
  // Another user's session is as good as absent.
  absl::StatusOr<Session*> Find(uid_t caller, uint64_t token);

  const Session::Context& context() const { return context_; }
  // This says whether a session of that incarnation may yet bring its links back from an earlier
  // daemon.
  bool Awaits(uint64_t incarnation) const;

  // The entries go by session id.
  const std::map<uint32_t, Entry>& all() const { return sessions_; }

 private:
  // A connection that no Attach has named yet.
  struct Newcomer {
    std::unique_ptr<DescriptorSocket> descriptor_socket;
    driver::Timer patience;
  };

  void Greet(base::UniqueFd connection);
  void End(uint32_t id);

  const Session::Context context_;
  ConnectionLimiter limiter_{context_.tenants};
  const driver::Clock::time_point started_ = context_.control.Now();
  std::unique_ptr<driver::Acceptor> acceptor_;
  // A connection's number becomes its session's id.
  uint32_t last_id_ = 0;
  std::map<uint32_t, Newcomer> newcomers_;
  std::map<uint32_t, Entry> sessions_;
  absl::flat_hash_map<uint64_t, Session*> by_token_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_SESSION_TABLE_H_
