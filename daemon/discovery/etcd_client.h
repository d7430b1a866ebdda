// One connection to one member of etcd. gRPC's headers stay out of this one.

#ifndef NPULINK_DAEMON_DISCOVERY_ETCD_CLIENT_H_
#define NPULINK_DAEMON_DISCOVERY_ETCD_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace npulink::daemon {

struct EtcdEntry {
  std::string key;
  // None if the key was deleted.
  std::optional<std::string> value;
  // This is 0 for none.
  int64_t lease = 0;
  // Revisions.
  int64_t created = 0;
  int64_t modified = 0;
};

// Only one thread may use the client. Each request blocks for at most kPatience.
class EtcdClient {
 public:
  static constexpr std::chrono::seconds kPatience{3};
  // What etcd admits by default is 128.
  static constexpr size_t kMaxWrites = 100;

  // PEM text. Without a CA the system's are used, and the other two may be empty together.
  struct Secrets {
    std::string ca;
    std::string certificate;
    std::string key;
  };
  struct Snapshot {
    std::vector<EtcdEntry> entries;
    int64_t revision = 0;
  };
  // Runs on a thread of the client's. An error is final; compaction is one.
  using OnChanges = absl::AnyInvocable<void(absl::StatusOr<std::vector<EtcdEntry>>)>;
  // No value deletes the key.
  using Writes = std::vector<std::pair<std::string, std::optional<std::string>>>;

  // The first request makes the connection. `target` is as gRPC names it.
  static std::unique_ptr<EtcdClient> Create(const std::string& target,
                                            const std::optional<Secrets>& tls, std::string prefix);
  // Ends the watch, and waits for its thread.
  virtual ~EtcdClient() = default;

  // Both cover the keys under the prefix. There may be one watch.
  virtual absl::StatusOr<Snapshot> List() = 0;
  virtual void Watch(int64_t after_revision, OnChanges on_changes) = 0;

  virtual absl::StatusOr<int64_t> Grant(std::chrono::seconds time) = 0;
  // The result is false if the lease is gone.
  virtual absl::StatusOr<bool> Renew(int64_t lease) = 0;
  virtual absl::Status Revoke(int64_t lease) = 0;

  // Makes all of the writes, in order, if `guard` is still as of the revision `modified`, which is
  // 0 for a missing key. Otherwise it makes none, and that is no error.
  virtual absl::Status WriteIf(const std::string& guard, int64_t modified, const Writes& writes,
                               int64_t lease) = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_ETCD_CLIENT_H_
