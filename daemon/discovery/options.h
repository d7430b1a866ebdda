// How to reach etcd, and where in it the cluster's keys lie.

#ifndef NPULINK_DAEMON_DISCOVERY_OPTIONS_H_
#define NPULINK_DAEMON_DISCOVERY_OPTIONS_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/discovery/etcd_client.h"
#include "daemon/settings/settings.h"

namespace npulink::daemon {

struct EtcdOptions {
  struct Member {
    // With its scheme and port, for messages.
    std::string url;
    // The address is written as gRPC names it.
    std::string target;
  };

  // It has no members without --etcd. An error names the flags at fault.
  static absl::StatusOr<EtcdOptions> Of(const Settings& settings);

  // From the files as they are now, so that a renewed certificate needs no restart. None for http.
  absl::StatusOr<std::optional<EtcdClient::Secrets>> ReadSecrets() const;

  std::vector<Member> members;
  bool tls = false;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  // It ends with a slash.
  std::string prefix;
  std::chrono::seconds lease{};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_OPTIONS_H_
