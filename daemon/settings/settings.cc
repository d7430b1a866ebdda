#include "daemon/settings/settings.h"

#include <grp.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <functional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/cluster.h"
#include "config/text.h"
#include "daemon/process/log.h"
#include "daemon/settings/settings_file.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::daemon {
namespace {

using absl::string_view;

constexpr int kMaxThreads = 256;

template <auto kField>
absl::Status Switch(Settings& settings, string_view /*value*/) {
  settings.*kField = true;
  return absl::OkStatus();
}

template <auto kField>
absl::Status Text(Settings& settings, string_view value) {
  settings.*kField = std::string(value);
  return absl::OkStatus();
}

template <auto kField, int kLeast, int kMost>
absl::Status Number(Settings& settings, string_view value) {
  int number = 0;
  if (!absl::SimpleAtoi(value, &number) || number < kLeast || number > kMost) {
    return absl::InvalidArgumentError(absl::StrCat("a number from ", kLeast, " to ", kMost));
  }
  settings.*kField = number;
  return absl::OkStatus();
}

absl::Status SetProduct(Settings& settings, string_view value) {
  ASSIGN_OR_RETURN(settings.product, config::Product::Named(value));
  settings.product_given = true;
  return absl::OkStatus();
}

absl::Status SetMetrics(Settings& settings, string_view value) {
  const auto address = config::HostPort::Parse(absl::ConsumePrefix(&value, "localhost:")
                                                   ? absl::StrCat("127.0.0.1:", value)
                                                   : std::string(value));
  if (!address.ok()) {
    return absl::InvalidArgumentError("a numeric ip or localhost, and a port, as in 0.0.0.0:9509");
  }
  settings.metrics = *address;
  return absl::OkStatus();
}

absl::Status SetSocketGroup(Settings& settings, string_view value) {
  group entry{};
  group* found = nullptr;
  std::vector<char> strings(1 << 20);  // They include the names of all members.
  getgrnam_r(std::string(value).c_str(), &entry, strings.data(), strings.size(), &found);
  gid_t id = entry.gr_gid;
  // To chown(), the greatest id means no change.
  if (found == nullptr && (!absl::SimpleAtoi(value, &id) || id == static_cast<gid_t>(-1))) {
    return absl::InvalidArgumentError("the name of a group of this host, or a group id");
  }
  settings.socket_group = id;
  return absl::OkStatus();
}

absl::Status SetOwnAddress(Settings& settings, string_view value) {
  if (const auto ip = config::IpAddress::Parse(value)) {
    settings.address = {*ip, config::kDefaultControlPort};
  } else if (const auto address = config::HostPort::Parse(value); address.ok()) {
    settings.address = *address;
  } else {
    return absl::InvalidArgumentError("a numeric IP address, with or without a port");
  }
  return absl::OkStatus();
}

absl::Status SetTrustedNetworks(Settings& settings, string_view value) {
  settings.trusted_networks.clear();
  if (value == kEmptyList) return absl::OkStatus();
  for (const string_view text : absl::StrSplit(value, ',')) {
    const auto network = config::IpNetwork::Parse(config::Trim(text));
    if (!network) return absl::InvalidArgumentError("numeric networks such as 10.0.0.0/8, or none");
    settings.trusted_networks.push_back(*network);
  }
  return absl::OkStatus();
}

struct Flag {
  string_view name;
  // This is empty if it takes none.
  string_view value;
  string_view help;
  // An error says what the value must be.
  absl::Status (*set)(Settings&, string_view);
};

constexpr auto kFlags = std::to_array<Flag>({
    {"--settings", "FILE", "JSON with tenants, quotas and any flag below; flags win",
     Text<&Settings::file>},
    {"--config", "FILE", "numa_config.json; else $RESOURCE_CONFIG_PATH, else one node",
     Text<&Settings::config>},
    {"--node-id", "N", "which node of that file this is", Number<&Settings::node_id, 0, INT_MAX>},
    {"--socket", "PATH", "else $NPULINK_SOCKET, else /run/npulink/npulink.sock",
     Text<&Settings::socket>},
    {"--socket-group", "NAME", "the group that may attach; else the daemon's own", SetSocketGroup},
    {"--product", "NAME", "offer only its vendor calls; else any, or the cards' product",
     SetProduct},
    {"--driver", "NAME", "the device back end: host, the default, or ascend",
     Text<&Settings::driver>},
    {"--metrics", "IP:PORT", "serve Prometheus metrics there; else nowhere", SetMetrics},
    {"--etcd", "URLS", "publish this node there, and learn of the others", Text<&Settings::etcd>},
    {"--etcd-prefix", "KEY", "where this cluster's keys lie: /npulink",
     Text<&Settings::etcd_prefix>},
    {"--etcd-lease", "N", "seconds for which a silent node stays known: 10",
     Number<&Settings::etcd_lease, 2, 3600>},
    {"--etcd-ca", "FILE", "the authority of etcd's certificate; else the system's",
     Text<&Settings::etcd_ca>},
    {"--etcd-cert", "FILE", "this daemon's certificate for etcd", Text<&Settings::etcd_cert>},
    {"--etcd-key", "FILE", "the key of that certificate", Text<&Settings::etcd_key>},
    {"--address", "IP:PORT", "with --etcd and no --config: where this node takes calls",
     SetOwnAddress},
    {"--peer-timeout", "MS", "a daemon that is silent for so long is lost: 3000",
     Number<&Settings::peer_timeout_ms, 100, 600'000>},
    {"--strict-roce", "", "where RoCE is configured, fail rather than use TCP",
     Switch<&Settings::strict_roce>},
    {"--roce-tc", "N", "the traffic class of RoCE packets: 0",
     Number<&Settings::roce_traffic_class, 0, 255>},
    {"--roce-sl", "N", "their service level: 0", Number<&Settings::roce_service_level, 0, 7>},
    {"--roce-queue-pairs", "N", "how many each rail reads through: 2",
     Number<&Settings::roce_queue_pairs, 1, 8>},
    {"--roce-retry", "MS", "the silence that a queue pair outlasts: 15000",
     Number<&Settings::roce_retry_ms, 100, 600000>},
    {"--tcp-congestion", "LIST", "the first that is allowed, or 'default': cubic,reno",
     Text<&Settings::tcp_congestion>},
    {"--card-lane", "", "use Ascend cards' own ports, which enforce no grants",
     Switch<&Settings::card_lane>},
    {"--cluster-key", "FILE", "the same on all nodes: ~/.config/npulink/cluster.key",
     Text<&Settings::cluster_key>},
    {"--trusted-networks", "LIST", "where tcp payload goes unencrypted: 127.0.0.0/8,::1",
     SetTrustedNetworks},
    {"--tls-dir", "FOLDER", "in place of the key: ca.pem, cert.pem and key.pem",
     Text<&Settings::tls_dir>},
    {"--tls-ca", "FILE", "the CA that vouches for other daemons", Text<&Settings::tls_ca>},
    {"--tls-cert", "FILE", "this node's certificate", Text<&Settings::tls_cert>},
    {"--tls-key", "FILE", "its key", Text<&Settings::tls_key>},
    {"--io-threads", "N", "threads for lanes and rings: a quarter of the cores, 1 to 8",
     Number<&Settings::io_threads, 1, kMaxThreads>},
    {"--copy-threads", "N", "threads for copies within the node: one a core, up to 8",
     Number<&Settings::copy_threads, 1, kMaxThreads>},
    {"--check", "", "check the settings and the cluster description, and exit",
     Switch<&Settings::check>},
    {"--make-key", "", "make the cluster key's file if it is missing, and exit",
     Switch<&Settings::make_key>},
    {"--version", "", "print the version", Switch<&Settings::version>},
    {"--help", "", "print this", Switch<&Settings::help>},
});

int UsableCores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

// These say what to do, and not how to serve, so they are no keys of the file.
constexpr auto kCommands =
    std::to_array<string_view>({"--settings", "--check", "--make-key", "--version", "--help"});

std::string KeyOf(string_view flag) { return absl::StrReplaceAll(flag.substr(2), {{"-", "_"}}); }

SettingKey::Type TypeOf(const Flag& flag) {
  if (flag.value.empty()) return SettingKey::Type::kSwitch;
  if (flag.value == "LIST") return SettingKey::Type::kList;
  const bool is_path = flag.value == "FILE" || flag.value == "PATH" || flag.value == "FOLDER";
  return is_path ? SettingKey::Type::kPath : SettingKey::Type::kText;
}

absl::Status Set(Settings& settings, const Flag& flag, string_view value) {
  settings.given[std::string(flag.name)] = std::string(value);
  return flag.set(settings, value);
}

// `take` gets each flag that is given, with its value.
void Define(CLI::App& app, const std::function<void(const Flag&, const std::string&)>& take) {
  app.set_help_flag();
  app.allow_extras();
  app.get_formatter()->column_width(24);
  for (const Flag& flag : kFlags) {
    const std::string names = absl::StrCat(flag.name == "--help" ? "-h," : "", flag.name);
    const std::string help(flag.help);
    if (flag.value.empty()) {
      app.add_flag_callback(
             names, [&flag, take] { take(flag, ""); }, help)
          ->disable_flag_override();
    } else {
      app.add_option_function<std::string>(
             names, [&flag, take](const std::string& value) { take(flag, value); }, help)
          ->type_name(std::string(flag.value))
          ->take_last();
    }
  }
}

absl::Status ApplyArguments(Settings& settings) {
  absl::Status result;
  CLI::App app;
  Define(app, [&](const Flag& flag, const std::string& value) {
    const absl::Status bad = value.empty() && !flag.value.empty()
                                 ? absl::InvalidArgumentError(flag.value)
                                 : Set(settings, flag, value);
    if (bad.ok()) return;
    result.Update(absl::InvalidArgumentError(
        absl::StrCat(flag.name, " takes ", bad.message(), ", not '", value, "'")));
  });
  try {
    app.parse(std::vector(settings.arguments.rbegin(), settings.arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(absl::StrCat(error.what(), "; see npulinkd --help"));
  }
  if (app.remaining().empty()) return result;
  return absl::InvalidArgumentError(
      absl::StrCat("there is no flag '", app.remaining().front(), "'; see npulinkd --help"));
}

absl::Status ApplyFile(Settings& settings) {
  std::vector<const Flag*> flags;
  std::vector<SettingKey> keys;
  for (const Flag& flag : kFlags) {
    if (std::ranges::count(kCommands, flag.name) != 0) continue;
    flags.push_back(&flag);
    keys.push_back({KeyOf(flag.name), TypeOf(flag)});
  }
  // A value that a flag overrides is still checked.
  Settings overridden;
  const auto set = [&](size_t index, const std::string& value) {
    const Flag& flag = *flags[index];
    return Set(settings.given.contains(std::string(flag.name)) ? overridden : settings, flag,
               value);
  };
  ASSIGN_OR_RETURN(settings.tenancy, ReadSettingsFile(settings.file, keys, set));
  return absl::OkStatus();
}

absl::StatusOr<Settings> FromArguments(std::vector<std::string> arguments) {
  Settings settings{.arguments = std::move(arguments),
                    .io_threads = std::clamp(UsableCores() / 4, 1, 8),
                    .copy_threads = std::min(UsableCores(), 8)};
  if (const char* path = secure_getenv("RESOURCE_CONFIG_PATH")) settings.config = path;
  RETURN_IF_ERROR(ApplyArguments(settings));
  if (!settings.file.empty() && !settings.help && !settings.version) {
    RETURN_IF_ERROR(ApplyFile(settings));
  }
  settings.socket = ipc::ControlSocketPath(settings.socket);
  return settings;
}

}  // namespace

std::string Settings::Usage() {
  CLI::App app("", "npulinkd");
  Define(app, nullptr);
  return app.help();
}

absl::StatusOr<Settings> Settings::Parse(int argc, char** argv) {
  return FromArguments({argv + std::min(argc, 1), argv + argc});
}

absl::StatusOr<Tenancy> Settings::RereadTenancy() const {
  ASSIGN_OR_RETURN(Settings now, FromArguments(arguments));
  std::map<std::string, std::string> changed;
  std::ranges::set_symmetric_difference(given, now.given, std::inserter(changed, changed.end()));
  for (const auto& [flag, value] : changed) {
    Log(Level::kWarning, "the setting ", KeyOf(flag), " has changed, and needs a restart");
  }
  return std::move(now.tenancy);
}

}  // namespace npulink::daemon
