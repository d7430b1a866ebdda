#include "daemon/settings/settings.h"

#include <grp.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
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

struct Access {
  // An error says what the value must be.
  absl::Status (*set)(Settings&, string_view);
  // The result is as the command line would give it. It is absent if the flag would be.
  std::optional<std::string> (*get)(const Settings&);
};

template <auto kField>
absl::Status SetText(Settings& settings, string_view value) {
  if constexpr (std::is_same_v<decltype(kField), bool Settings::*>) {
    settings.*kField = true;
  } else {
    settings.*kField = std::string(value);
  }
  return absl::OkStatus();
}

template <auto kField, int kLeast, int kMost>
absl::Status SetNumber(Settings& settings, string_view value) {
  int number = 0;
  if (!absl::SimpleAtoi(value, &number) || number < kLeast || number > kMost) {
    return absl::InvalidArgumentError(absl::StrCat("a number from ", kLeast, " to ", kMost));
  }
  settings.*kField = number;
  return absl::OkStatus();
}

using FlagText = std::optional<std::string>;

FlagText TextOf(bool value) { return value ? FlagText("") : std::nullopt; }
FlagText TextOf(int value) { return absl::StrCat(value); }
FlagText TextOf(gid_t value) { return absl::StrCat(value); }
FlagText TextOf(const std::string& value) { return value.empty() ? FlagText() : value; }
FlagText TextOf(const config::HostPort& value) { return value.ToString(); }
FlagText TextOf(const config::Product& value) { return std::string(value.name); }
FlagText TextOf(Level value) { return std::string(kLevelNames.at(static_cast<size_t>(value))); }

FlagText TextOf(const std::vector<config::IpNetwork>& networks) {
  if (networks.empty()) return kEmptyList;
  return absl::StrJoin(networks, ",", [](std::string* text, const config::IpNetwork& network) {
    absl::StrAppend(text, network.address.ToString(), "/", network.prefix_bits);
  });
}

template <typename Value>
FlagText TextOf(const std::optional<Value>& value) {
  return value ? TextOf(*value) : std::nullopt;
}

template <auto kField, auto kSet = SetText<kField>>
constexpr Access kMember{kSet, [](const Settings& settings) { return TextOf(settings.*kField); }};

template <auto kField, int kLeast, int kMost>
constexpr Access kNumber = kMember<kField, SetNumber<kField, kLeast, kMost>>;

absl::Status SetLogLevel(Settings& settings, string_view value) {
  const auto* const name = std::ranges::find(kLevelNames, absl::AsciiStrToLower(value));
  if (name == kLevelNames.end()) return absl::InvalidArgumentError("debug, info, warning or error");
  settings.log_level = static_cast<Level>(name - kLevelNames.begin());
  return absl::OkStatus();
}

absl::Status BadAddress(const absl::Status& cause, string_view expected) {
  return absl::InvalidArgumentError(absl::StrCat(expected, " (", cause.message(), ")"));
}

absl::Status SetProduct(Settings& settings, string_view value) {
  ASSIGN_OR_RETURN(settings.product, config::Product::Named(value));
  settings.product_given = true;
  return absl::OkStatus();
}

absl::Status SetMetrics(Settings& settings, string_view value) {
  const auto address = config::HostPort::Resolve(value);
  if (!address.ok()) return BadAddress(address.status(), "a host and a port, as in 0.0.0.0:9509");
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
  const auto address = config::HostPort::Resolve(value, config::kDefaultControlPort);
  if (!address.ok()) return BadAddress(address.status(), "a host, with or without a port");
  settings.address = *address;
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
  Access access;
};

constexpr auto kFlags = std::to_array<Flag>({
    {"--settings", "FILE", "JSON with tenants, quotas and any flag below; flags win",
     kMember<&Settings::file>},
    {"--config", "FILE", "numa_config.json; else $RESOURCE_CONFIG_PATH, else one node",
     kMember<&Settings::config>},
    {"--node-id", "N", "which node of that file this is", kNumber<&Settings::node_id, 0, INT_MAX>},
    {"--socket", "PATH", "else $NPULINK_SOCKET, else /run/npulink/npulink.sock",
     kMember<&Settings::socket>},
    {"--socket-group", "NAME", "the group that may attach; else the daemon's own",
     kMember<&Settings::socket_group, SetSocketGroup>},
    {"--state-dir", "FOLDER", "where a drain is kept for the next daemon",
     kMember<&Settings::state_dir>},
    {"--log-level", "LEVEL", "debug, info, warning or error: info",
     kMember<&Settings::log_level, SetLogLevel>},
    {"--product", "NAME", "offer only its vendor calls; else any, or the cards' product",
     kMember<&Settings::product, SetProduct>},
    {"--driver", "NAME", "the device back end: host, the default, or ascend",
     kMember<&Settings::driver>},
    {"--metrics", "HOST:PORT", "serve Prometheus metrics there; else nowhere",
     kMember<&Settings::metrics, SetMetrics>},
    {"--etcd", "URLS", "publish this node there, and learn of the others",
     kMember<&Settings::etcd>},
    {"--etcd-prefix", "KEY", "where this cluster's keys lie: /npulink",
     kMember<&Settings::etcd_prefix>},
    {"--etcd-lease", "N", "seconds for which a silent node stays known: 10",
     kNumber<&Settings::etcd_lease, 2, 3600>},
    {"--etcd-ca", "FILE", "the authority of etcd's certificate; else the system's",
     kMember<&Settings::etcd_ca>},
    {"--etcd-cert", "FILE", "this daemon's certificate for etcd", kMember<&Settings::etcd_cert>},
    {"--etcd-key", "FILE", "the key of that certificate", kMember<&Settings::etcd_key>},
    {"--address", "HOST:PORT", "with --etcd and no --config: where this node takes calls",
     kMember<&Settings::address, SetOwnAddress>},
    {"--peer-timeout", "MS", "a daemon that is silent for so long is lost: 3000",
     kNumber<&Settings::peer_timeout_ms, 100, 600'000>},
    {"--strict-roce", "", "where RoCE is configured, fail rather than use TCP",
     kMember<&Settings::strict_roce>},
    {"--roce-tc", "N", "the traffic class of RoCE packets: 0",
     kNumber<&Settings::roce_traffic_class, 0, 255>},
    {"--roce-sl", "N", "their service level: 0", kNumber<&Settings::roce_service_level, 0, 7>},
    {"--roce-queue-pairs", "N", "how many each rail reads through: 2",
     kNumber<&Settings::roce_queue_pairs, 1, 8>},
    {"--roce-retry", "MS", "the silence that a queue pair outlasts: 15000",
     kNumber<&Settings::roce_retry_ms, 100, 600000>},
    {"--tcp-congestion", "LIST", "the first that is allowed, or 'default': cubic,reno",
     kMember<&Settings::tcp_congestion>},
    {"--card-lane", "", "use Ascend cards' own ports, which enforce no grants",
     kMember<&Settings::card_lane>},
    {"--cluster-key", "FILE", "the same on all nodes: ~/.config/npulink/cluster.key",
     kMember<&Settings::cluster_key>},
    {"--trusted-networks", "LIST", "where tcp payload goes unencrypted: 127.0.0.0/8,::1",
     kMember<&Settings::trusted_networks, SetTrustedNetworks>},
    {"--tls-dir", "FOLDER", "in place of the key: ca.pem, cert.pem and key.pem",
     kMember<&Settings::tls_dir>},
    {"--tls-ca", "FILE", "the CA that vouches for other daemons", kMember<&Settings::tls_ca>},
    {"--tls-cert", "FILE", "this node's certificate", kMember<&Settings::tls_cert>},
    {"--tls-key", "FILE", "its key", kMember<&Settings::tls_key>},
    {"--io-threads", "N", "threads for lanes and rings: a quarter of the cores, 1 to 8",
     kNumber<&Settings::io_threads, 1, kMaxThreads>},
    {"--copy-threads", "N", "threads for copies within the node: one a core, up to 8",
     kNumber<&Settings::copy_threads, 1, kMaxThreads>},
    {"--check", "", "check the files, also against a running daemon, and exit",
     kMember<&Settings::check>},
    {"--make-key", "", "make the cluster key's file if it is missing, and exit",
     kMember<&Settings::make_key>},
    {"--version", "", "print the version", kMember<&Settings::version>},
    {"--help", "", "print this", kMember<&Settings::help>},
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
  if (flag.value == "N" || flag.value == "MS") return SettingKey::Type::kNumber;
  const bool is_path = flag.value == "FILE" || flag.value == "PATH" || flag.value == "FOLDER";
  return is_path ? SettingKey::Type::kPath : SettingKey::Type::kText;
}

absl::Status Set(Settings& settings, const Flag& flag, string_view value) {
  settings.given[std::string(flag.name)] = std::string(value);
  return flag.access.set(settings, value);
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

// Daemons on sockets of their own are often several on one host, and need not be root.
std::string DefaultStateFolder(const std::string& socket) {
  if (const char* from_systemd = secure_getenv("STATE_DIRECTORY")) return from_systemd;
  if (socket == ipc::kDefaultSocketPath) return "/var/lib/npulink";
  std::error_code ignored;
  return std::filesystem::absolute(socket, ignored).parent_path();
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
  if (settings.state_dir.empty()) settings.state_dir = DefaultStateFolder(settings.socket);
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

absl::StatusOr<Settings> Settings::Reread() const {
  ASSIGN_OR_RETURN(Settings now, FromArguments(arguments));
  std::map<std::string, std::string> changed;
  std::ranges::set_symmetric_difference(given, now.given, std::inserter(changed, changed.end()));
  changed.erase("--log-level");
  for (const auto& [flag, value] : changed) {
    Log(Level::kWarning, "the setting ", KeyOf(flag), " has changed, and needs a restart");
  }
  return now;
}

std::string Settings::ToJson() const {
  std::vector<std::pair<SettingKey, FlagText>> values;
  for (const Flag& flag : kFlags) {
    if (std::ranges::count(kCommands, flag.name) == 0)
      values.push_back({{KeyOf(flag.name), TypeOf(flag)}, flag.access.get(*this)});
  }
  return WriteSettingsFile(values, tenancy);
}

}  // namespace npulink::daemon
