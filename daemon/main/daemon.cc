#include "daemon/main/daemon.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "daemon/metrics/scrape.h"
#include "daemon/process/log.h"
#include "daemon/rpc/services.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

std::optional<uint64_t> DeviceMemoryIn(const Topology& topology) {
  return topology.description().ItemTypeOf(topology.local()).memory_bytes;
}

driver::NetworkOptions::IsTrusted IsAnyOf(std::vector<config::IpNetwork> networks) {
  return [networks = std::move(networks)](const std::string& text) {
    const std::optional<config::IpAddress> ip = config::IpAddress::Parse(text);
    return ip && std::ranges::any_of(networks, [&](const auto& one) { return one.Contains(*ip); });
  };
}

driver::CardLaneOptions CardLaneOf(const Topology& topology, const config::IpAddress& host,
                                   const driver::NetworkOptions& network) {
  driver::CardLaneOptions options{.host_ip = host.ToString(),
                                  .ports = network.ports,
                                  .traffic_class = network.roce_traffic_class,
                                  .service_level = network.roce_service_level};
  for (const config::Item& item : topology.local().items) {
    if (item.address.ip) options.card_ips[item.device_id] = item.address.ip->ToString();
  }
  return options;
}

std::vector<Watchdog::Loop> LoopsOf(driver::EventLoop& control,
                                    const ThreadedDataPlane& data_plane) {
  std::vector<Watchdog::Loop> loops = {{"the control loop", &control}};
  for (const auto& loop : data_plane.loops()) {
    loops.push_back({absl::StrCat("I/O loop ", loops.size()), loop.get()});
  }
  return loops;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const Settings& settings, Topology topology,
                                                      std::unique_ptr<driver::Device> device,
                                                      std::unique_ptr<SocketFiles> inherited,
                                                      std::shared_ptr<const Tls> tls) {
  std::unique_ptr<Daemon> daemon(new Daemon);
  daemon->device_ = std::move(device);
  daemon->socket_files_ = std::move(inherited);
  if (daemon->socket_files_ == nullptr) {
    ASSIGN_OR_RETURN(daemon->socket_files_,
                     SocketFiles::Claim(settings.socket, settings.socket_group));
  }
  ASSIGN_OR_RETURN(daemon->control_, driver::EventLoop::Start("control"));
  RETURN_IF_ERROR(daemon->control_->Await(
      [&] { return daemon->Assemble(settings, std::move(topology), std::move(tls)); }));
  daemon->watchdog_ = Watchdog::StartIfWanted(LoopsOf(*daemon->control_, *daemon->data_plane_));
  return daemon;
}

absl::Status Daemon::Assemble(const Settings& settings, Topology topology,
                              std::shared_ptr<const Tls> tls) {
  const std::optional<config::HostPort> address = topology.listen_address();
  devices_ = std::make_unique<Devices>(*device_, topology.local().items);
  devices_->Limit(DeviceMemoryIn(topology));
  const driver::NetworkOptions network{
      topology.DataPorts(),
      static_cast<uint8_t>(settings.roce_traffic_class),
      static_cast<uint8_t>(settings.roce_service_level),
      IsAnyOf(settings.trusted_networks),
      static_cast<uint32_t>(settings.roce_queue_pairs),
      std::chrono::milliseconds(settings.roce_retry_ms),
      absl::StrSplit(settings.tcp_congestion, absl::ByAnyChar(", "), absl::SkipEmpty())};
  ASSIGN_OR_RETURN(data_plane_, ThreadedDataPlane::Start(*control_, *device_, devices_->directory(),
                                                         {settings.io_threads, network}));
  if (settings.card_lane && address) {
    const absl::Status opened = device_->OpenCardLane(CardLaneOf(topology, address->ip, network));
    if (!opened.ok()) data_plane_->stats().FailCardLane(opened);
  }
  // The last resort must work, or the daemon has no business starting.
  if (address) RETURN_IF_ERROR(data_plane_->Prepare("tcp", address->ip.ToString()));
  const auto dial = [this](const config::HostPort& peer) { return peer_server_->Dial(peer); };
  core_ = std::make_unique<Core>(*control_, settings, *devices_, *data_plane_, std::move(topology),
                                 dial);
  methods_.IdentifyBy(core_->tenants);
  core_->tls = std::move(tls);
  AddSessionMethods(*core_, methods_);
  AddAdminMethods(*core_, methods_, [this](bool serving) {
    if (acceptor_ != nullptr) local_server_->SetServing(serving);
  });
  AddChannelMethods(*core_, methods_);
  AddHandOverMethods(*core_, methods_);
  AddLinkMethods(*core_, methods_);
  AddStreamMethods(*core_, methods_);
  AddStatusMethods(*core_, methods_);
  AddTransferMethods(*core_, methods_);

  const Trust trust{core_->topology, core_->tls};
  rechecker_ = std::make_unique<Rechecker>(*control_, trust, core_->peers, dial);
  core_->peers.Subscribe(*rechecker_);
  PeerListener::Events events{
      .admitted = [this](auto stream) { core_->peers.Accept(std::move(stream)); },
      .has_connection = [this](const auto& binding) { return rechecker_->HasConnection(binding); }};
  ASSIGN_OR_RETURN(peer_server_, PeerServer::Start(*control_, trust, std::move(events)));
  ASSIGN_OR_RETURN(const EtcdOptions etcd, EtcdOptions::Of(settings));
  if (!etcd.members.empty()) {
    discovery_ = std::make_unique<Discovery>(*control_, etcd, core_->topology, core_->peers,
                                             core_->names, core_->directory);
  }
  ASSIGN_OR_RETURN(local_server_, LocalServer::Start(*control_, core_->limiter, methods_));
  if (const absl::Status published = core_->state.Publish(core_->topology, core_->tls->key_file());
      !published.ok()) {
    Log(Level::kWarning, "a drain will not last through a restart: ", published.message());
  }
  if (core_->state.IsDrained()) {
    Log(Level::kWarning, "the node was drained, and stays so until `npulink drain --undo`");
    core_->drain.Begin({});
    local_server_->SetServing(false);
  }
  if (settings.metrics) {
    ASSIGN_OR_RETURN(metrics_server_, MetricsServer::Start(*settings.metrics, [this] {
                       return Scrape(*core_, *data_plane_);
                     }));
  }
  RETURN_IF_ERROR(core_->sessions.Serve(socket_files_->DescriptorListener()));
  ASSIGN_OR_RETURN(acceptor_,
                   driver::Acceptor::Start(*control_, socket_files_->ControlListener(),
                                           [this](base::UniqueFd connection) {
                                             local_server_->Accept(std::move(connection));
                                           }));
  return absl::OkStatus();
}

absl::Status Daemon::Adopt(Topology topology) {
  return control_->Await([&] {
    RETURN_IF_ERROR(topology.CheckSameNode(core_->topology.fixed_parts()));
    std::vector<int> known;
    for (const config::Node& node : core_->topology.description().nodes) {
      known.push_back(node.node_id);
    }
    if (discovery_ != nullptr) {
      RETURN_IF_ERROR(discovery_->Rebase(std::move(topology)));
    } else {
      std::swap(core_->topology, topology);
    }
    devices_->Limit(DeviceMemoryIn(core_->topology));
    for (const int id : known) {
      core_->peers.LoseIfUnlisted(id);
      if (core_->topology.description().FindNode(id) != nullptr) continue;
      core_->resumer.GiveUp(id, absl::AbortedError(core_->topology.Removed(id).message()));
    }
    return absl::OkStatus();
  });
}

absl::Status Daemon::ReloadSettings() {
  if (core_->settings.file.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Settings now, core_->settings.Reread());
  log_level = now.log_level;
  control_->Await([&] {
    core_->tenants.Adopt(std::move(now.tenancy));
    for (const auto& [id, entry] : core_->sessions.all()) {
      const Owner& owner = entry.session->owner();
      if (core_->tenants.tenancy().TenantOf(owner.uid) == owner.tenant) continue;
      Log(Level::kWarning, "session ", id, ", pid ", entry.session->pid(), ", counts as ",
          DescribeTenant(owner.tenant), " until its process ends");
    }
  });
  Log(Level::kInfo, "reloaded tenants and quotas");
  return absl::OkStatus();
}

absl::Status Daemon::RenewTls() {
  const auto address = control_->Await([this] { return core_->topology.listen_address(); });
  ASSIGN_OR_RETURN(auto tls, Tls::Load(core_->settings, address, Tls::Occasion::kReload));
  control_->Await([&] {
    core_->tls = std::move(tls);
    rechecker_->CheckAll();
  });
  return absl::OkStatus();
}

void Daemon::NoteReload(const absl::Status& result) {
  control_->Await([&] { core_->reload_result = result; });
}

Daemon::~Daemon() {
  watchdog_.reset();
  if (core_ == nullptr) return;
  metrics_server_.reset();
  if (discovery_ != nullptr) discovery_->Leave();
  control_->Await([this] {
    acceptor_.reset();
    core_->Close();
  });
  local_server_.reset();
  peer_server_.reset();

  control_->Stop();
  data_plane_->Stop();
  devices_->Stop();
  // What is still queued may queue more, on any of the loops.
  while (data_plane_->RunPosted() || control_->RunPosted()) {
  }
}

}  // namespace npulink::daemon
