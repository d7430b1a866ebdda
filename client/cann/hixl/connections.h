// The links that an engine has made, under the names by which the program knows them. Thread-safe:
// changes to one name take turns, and never delay another name.

#ifndef NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_
#define NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/threads.h"
#include "npulink/endpoint.h"

namespace npulink::hixl {

using internal::Deadline;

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
    internal::Clock::time_point last_used;
  };
  struct Dialled {
    uint64_t cluster_id = 0;
    bool was_connected = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  // All of these need the lock, and may drop it for a while.
  absl::Status AwaitTurn(Lock& lock, const std::string& name, Deadline deadline);
  void Change(Lock& lock, const std::string& name, absl::FunctionRef<void()> unlocked);
  absl::StatusOr<Dialled> Dial(Lock& lock, const std::string& name, Deadline deadline);
  bool InUse(uint64_t cluster_id) const;

  Endpoint& dialler_;
  const bool automatic_;
  std::mutex mutex_;
  // Two names may lead to one engine, and then share a link.
  std::map<std::string, Connection> connections_;
  std::set<std::string> changing_;
  std::condition_variable changed_;
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_CONNECTIONS_H_
