// The links that an engine has made, under the names by which the program knows them. Thread-safe:
// changes to one name take turns, and never delay another name.

#ifndef NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_
#define NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"
#include "proto/base/threads.h"

namespace npulink::hixl {

using base::Deadline;

class Connections {
 public:
  Connections(Endpoint& dialler, bool automatic) : dialler_(dialler), automatic_(automatic) {}

  // kAlreadyExists if the name is connected, unless another engine has taken it since.
  absl::Status Connect(const std::string& name, Deadline deadline);
  // This end goes whether or not the peer answers. kFailedPrecondition if it is not connected.
  absl::Status Disconnect(const std::string& name, Deadline deadline);

  // Before the endpoint closes. Tells the peers, as far as they answer soon.
  void DisconnectAll();

  // The cluster id of the name's link, or kFailedPrecondition.
  absl::StatusOr<uint64_t> Find(const std::string& name);
  // The same for a transfer, which connects first if connections are automatic.
  absl::StatusOr<uint64_t> Use(const std::string& name, Deadline deadline);
  // A failed transfer ends an automatic connection. Its link stays, for those still under way.
  void OnFailure(const std::string& name, uint64_t cluster_id);

 private:
  struct Connection {
    LinkTarget link;
    bool ended = false;
    base::Clock::time_point last_used;
  };
  struct Dialled {
    uint64_t cluster_id = 0;
    bool was_connected = false;
  };
  using Lock = base::Lock<base::Mutex>;

  // These may let go of the lock for a while.
  absl::Status AwaitTurn(const std::string& name, Deadline deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Change(const std::string& name, absl::FunctionRef<void()> unlocked)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Dialled> Dial(const std::string& name, Deadline deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool InUse(uint64_t cluster_id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Endpoint& dialler_;
  const bool automatic_;
  base::Mutex mutex_;
  // Two names may lead to one engine, and then share a link.
  std::map<std::string, Connection> connections_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> changing_ ABSL_GUARDED_BY(mutex_);
  std::condition_variable_any changed_;
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_
