#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "daemon/main/daemon.h"
#include "daemon/process/log.h"
#include "daemon/process/systemd.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

int Refuse(int exit_code, const absl::Status& status) {
  Log(Level::kError, status.message());
  Announce(Phase::kFailed, status.message());
  return exit_code;
}

// Real devices take the place of the built-in description's, and must include those of a file.
absl::StatusOr<Topology> FitTo(const driver::Hardware* hardware, const std::string& path,
                               Topology topology) {
  if (hardware == nullptr) return topology;
  const std::vector<int>& present = hardware->physical_ids;
  if (path.empty()) {
    config::Description description = topology.description();
    std::vector<config::Item>& items = description.nodes.front().items;
    items.clear();
    for (const int id : present) items.push_back({.item_id = id, .device_id = id});
    std::ranges::sort(items, {}, &config::Item::item_id);
    if (topology.listen_address()) CompleteAddresses(description.nodes.front());
    return Topology(std::move(description), topology.local().node_id, path);
  }
  for (const config::Item& item : topology.local().items) {
    if (std::ranges::count(present, item.device_id) != 0) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        path, " gives this node a device_id ", item.device_id,
        ", and the runtime shows only the physical devices ", absl::StrJoin(present, ", ")));
  }
  return topology;
}

absl::Status ReloadDescription(Daemon& daemon, const driver::Hardware* hardware,
                               const Settings& settings, int node_id, config::Resolver& resolver) {
  ASSIGN_OR_RETURN(Topology loaded,
                   Topology::Load(settings.config, node_id, settings.address, resolver));
  ASSIGN_OR_RETURN(Topology topology, FitTo(hardware, settings.config, std::move(loaded)));
  const size_t nodes = topology.description().nodes.size();
  RETURN_IF_ERROR(daemon.Adopt(std::move(topology)));
  Log(Level::kInfo, "reloaded the cluster description, with ", nodes, " nodes");
  return absl::OkStatus();
}

// Logs a failure after `consequence`, and gives that text.
absl::Status Reported(const char* consequence, const absl::Status& result) {
  if (result.ok()) return result;
  Log(Level::kError, consequence, ": ", result.message());
  return {result.code(), absl::StrCat(consequence, ": ", result.message())};
}

// A reload reads the file that the daemon started with, as the node that it started as.
absl::Status CheckReload(const RunningNode& running, const Topology& topology) {
  std::error_code unknown;
  if (!std::filesystem::equivalent(running.config, topology.source().path, unknown))
    return absl::OkStatus();
  if (topology.description().FindNode(running.node_id) == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(running.config, " no longer has node ",
                                                      running.node_id, ", which takes a restart"));
  }
  return Topology(topology.description(), running.node_id, running.config)
      .CheckSameNode(running.fixed_parts);
}

int FinishCheck(const Settings& settings, const std::optional<RunningNode>& running,
                const Topology& topology) {
  const absl::Status known = driver::CheckDeviceName(settings.driver);
  if (!known.ok()) return Refuse(kBadInput, known);
  if (running &&
      !Reported("the running daemon would refuse to reload", CheckReload(*running, topology)).ok())
    return kBadInput;
  if (settings.given.size() == 1 && settings.config.empty()) {
    return Refuse(kBadInput,
                  absl::InvalidArgumentError("there is nothing to check; for the service's files, "
                                             "add --settings /etc/npulink/settings.json"));
  }
  Log(Level::kInfo, settings.file.empty()
                        ? "no settings file was given, and the flags are valid"
                        : absl::StrCat("the settings in ", settings.file, " are valid"));
  Log(Level::kInfo, settings.config.empty() ? "no cluster description was given"
                                            : absl::StrCat("the cluster description in ",
                                                           settings.config, " is valid"));
  return 0;
}

// Each session takes six.
void AllowAllDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int Run(Settings settings) {
  // Before any thread starts, so that all of them leave these to the wait below.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  AllowAllDescriptors();

  if (!settings.check) log_level = settings.log_level;
  if (settings.make_key) {
    const absl::Status made = Tls::MakeKey(settings);
    return made.ok() ? 0 : Refuse(kFailed, made);
  }
  if (const auto etcd = EtcdOptions::Of(settings); !etcd.ok()) {
    return Refuse(kBadInput, etcd.status());
  }
  config::Resolver resolver;
  absl::StatusOr<Topology> topology =
      Topology::Load(settings.config, settings.node_id, settings.address, resolver);
  if (!topology.ok()) return Refuse(kBadInput, topology.status());
  std::optional<RunningNode> running;
  if (settings.check) running = StateFiles(settings.state_dir, settings.socket).FindRunning();
  // The key's default place depends on who runs the daemon, and whoever checks may be another.
  if (running && settings.cluster_key.empty() && settings.tls_dir.empty() &&
      settings.tls_cert.empty()) {
    settings.cluster_key = running->key_file;
  }
  const auto tls = Tls::Load(settings, topology->listen_address(),
                             settings.check ? Tls::Occasion::kCheck : Tls::Occasion::kStart);
  if (!tls.ok()) return Refuse(kBadInput, tls.status());
  if (!settings.etcd.empty()) {
    if (const absl::Status fit = Discovery::Check(*topology); !fit.ok()) {
      return Refuse(kBadInput, fit);
    }
  }
  if (settings.check) return FinishCheck(settings, running, *topology);
  // This must come before the vendor's runtime opens descriptors or starts threads.
  auto inherited = SocketFiles::Inherit(settings.socket, settings.socket_group);
  if (!inherited.ok()) return Refuse(kBadInput, inherited.status());
  auto device = driver::OpenDevice(settings.driver, {settings.copy_threads});
  if (!device.ok()) {
    return Refuse(absl::IsInvalidArgument(device.status()) ? kBadInput : kFailed, device.status());
  }
  const driver::Hardware* const hardware = (*device)->hardware();
  topology = FitTo(hardware, settings.config, *std::move(topology));
  if (!topology.ok()) return Refuse(kBadInput, topology.status());
  if (hardware != nullptr && !settings.product_given) {
    settings.product = config::Product::OfSoc(hardware->soc_name);
  }
  const int node_id = topology->local().node_id;
  const auto daemon = Daemon::Start(settings, *std::move(topology), *std::move(device),
                                    *std::move(inherited), *tls);
  if (!daemon.ok()) return Refuse(kFailed, daemon.status());
  const std::string serving =
      absl::StrCat("npulinkd " NPULINK_VERSION " serves node ", node_id, " at ", settings.socket);
  Log(Level::kInfo, serving);
  Announce(Phase::kReady, serving);

  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
    Announce(Phase::kReloading, "reloading");
    absl::Status result = Reported("the old credentials stay in force", (*daemon)->RenewTls());
    result.Update(Reported("tenants and quotas were not reloaded, and the old ones stay",
                           (*daemon)->ReloadSettings()));
    const absl::Status described =
        Reported("the cluster description was not reloaded, and the old one stays",
                 ReloadDescription(**daemon, hardware, settings, node_id, resolver));
    result.Update(described);
    (*daemon)->NoteReload(result);
    Announce(Phase::kReady,
             described.ok() ? serving : serving + ", with its old cluster description");
  }
  Log(Level::kInfo, "stopping");
  Announce(Phase::kStopping, "stopping");
  return 0;
}

}  // namespace
}  // namespace npulink::daemon

int main(int argc, char** argv) {
  namespace daemon = npulink::daemon;
  const auto settings = daemon::Settings::Parse(argc, argv);
  if (!settings.ok()) return daemon::Refuse(daemon::kBadInput, settings.status());
  if (!settings->help && !settings->version) return daemon::Run(*settings);
  std::fputs(settings->help ? daemon::Settings::Usage().c_str() : "npulinkd " NPULINK_VERSION "\n",
             stdout);
  return 0;
}
