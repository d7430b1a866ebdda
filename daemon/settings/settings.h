// What the command line, the settings file and the environment ask of the daemon.

#ifndef NPULINK_DAEMON_SETTINGS_SETTINGS_H_
#define NPULINK_DAEMON_SETTINGS_SETTINGS_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "config/product.h"
#include "daemon/process/log.h"
#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

struct Settings {
  static absl::StatusOr<Settings> Parse(int argc, char** argv);
  static std::string Usage();
  // From the same command line, and the file as it is now. It logs which changes need a restart.
  absl::StatusOr<Settings> Reread() const;
  // The result is a settings file with every key.
  std::string ToJson() const;

  std::vector<std::string> arguments;
  // The text of each flag that the command line or the file has set.
  std::map<std::string, std::string> given;
  // This is empty if there is no settings file.
  std::string file;
  Tenancy tenancy;

  bool check = false;
  bool help = false;
  bool make_key = false;
  bool version = false;
  // This is empty for the built-in description.
  std::string config;
  std::optional<int> node_id;
  std::string socket;
  std::optional<gid_t> socket_group;
  std::string state_dir;
  Level log_level = Level::kInfo;
  config::Product product = config::Product::Any();
  bool product_given = false;
  std::string driver = "host";
  std::optional<config::HostPort> metrics;
  // This is empty for no discovery.
  std::string etcd;
  std::string etcd_prefix = "/npulink";
  int etcd_lease = 10;
  std::string etcd_ca;
  std::string etcd_cert;
  std::string etcd_key;
  // This is the address of a node that has no file.
  std::optional<config::HostPort> address;
  int peer_timeout_ms = 3000;
  bool strict_roce = false;
  int roce_traffic_class = 0;
  int roce_service_level = 0;
  int roce_queue_pairs = 2;
  int roce_retry_ms = 15000;
  bool card_lane = false;
  std::string tcp_congestion = "cubic,reno";

  // This is empty for the default file, and with certificates.
  std::string cluster_key;
  std::vector<config::IpNetwork> trusted_networks = config::IpNetwork::Loopback();
  std::string tls_dir;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  int io_threads = 1;
  int copy_threads = 1;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SETTINGS_SETTINGS_H_
