// The thread that talks to etcd. It keeps this node's keys there under a lease, and reports the
// keys of all nodes. Every failure has one cure: connect again, read all keys, and write what
// differs.

#ifndef NPULINK_DAEMON_DISCOVERY_REGISTRAR_H_
#define NPULINK_DAEMON_DISCOVERY_REGISTRAR_H_

#include <condition_variable>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "daemon/discovery/etcd_client.h"
#include "daemon/discovery/options.h"
#include "daemon/discovery/records.h"
#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

class Registrar {
 public:
  // A listener is called on the registrar's threads.
  class Listener {
   public:
    virtual ~Listener() = default;
    // If `complete`, these are all that etcd has, the oldest first.
    virtual void OnRecords(std::vector<Record> records, bool complete) = 0;
    // This is called only when it has changed.
    virtual void OnStanding(Standing standing) = 0;
  };

  // The longest wait between two tries to reach etcd.
  static constexpr std::chrono::seconds kLongestPause{3};

  // The daemon must be listening at `address` already.
  Registrar(EtcdOptions options, int node_id, config::HostPort address, std::string node_record,
            Listener& listener);
  ~Registrar() { Stop(); }

  // Revokes the lease if etcd answers, and ends the threads.
  void Stop();

  // From any thread; does not block. No value withdraws the key.
  void Publish(const std::string& key, std::optional<std::string> value);

 private:
  void Run();
  // Returns success only when it is stopped.
  absl::Status Serve(const EtcdOptions::Member& member);
  absl::Status HoldLease(EtcdClient& client);
  absl::Status Reconcile(EtcdClient& client, const std::string& url);
  // Success if the node's key, which another lease holds, may be taken.
  absl::Status CheckAbandoned(const EtcdEntry& entry) const;
  EtcdClient::Writes Differences() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Absorb(const std::vector<EtcdEntry>& entries, bool complete);
  void Announce(Standing standing);

  const EtcdOptions options_;
  const int node_id_;
  const config::HostPort address_;
  const std::string node_key_;
  const std::string endpoint_keys_;
  Listener& listener_;

  // Only the main thread uses these.
  int64_t lease_ = 0;
  bool has_joined_ = false;
  std::chrono::milliseconds pause_{};
  Standing standing_;

  base::Mutex mutex_;
  std::condition_variable_any wake_;
  // This node's keys, as they should be and as etcd has them.
  std::map<std::string, std::string> wanted_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, EtcdEntry> stored_ ABSL_GUARDED_BY(mutex_);
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  // A write is made, and the watch has not shown it yet.
  bool awaits_echo_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status watch_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_REGISTRAR_H_
