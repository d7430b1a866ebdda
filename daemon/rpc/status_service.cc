#include <unistd.h>

#include "config/text.h"
#include "daemon/calls/call_server.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/text.h"
#include "proto/versions.h"

namespace npulink::daemon {
namespace {

void Describe(const Session& session, v1::SessionInfo& info) {
  const Owner& owner = session.owner();
  info.set_id(owner.session);
  info.set_pid(session.pid());
  info.set_uid(owner.uid);
  info.set_tenant(owner.tenant);
  info.set_program(session.program());
  for (const auto& [id, endpoint] : session.endpoints()) {
    v1::EndpointInfo& entry = *info.add_endpoints();
    if (endpoint->name) entry.set_name(endpoint->name->ToString());
    entry.set_cluster_id(endpoint->cluster_id);
    entry.set_device(endpoint->device);
  }
  info.set_regions(owner.resources->space.region_count());
  info.set_caches(owner.resources->space.cache_count());
  info.set_shared_bytes(session.shared_bytes());
  info.set_offers(session.calls().offer_count());
  info.set_claims(session.calls().claim_count());
  info.set_own_claims(owner.resources->own_claims);
}

void Describe(const Peer& peer, const Caller& caller, v1::PeerInfo& info) {
  info.set_address(peer.address());
  info.set_node_id(peer.node_id());
  info.set_connected(peer.ready());
  info.set_release(peer.release());
  if (peer.met()) info.set_protocol_version(kPeerProtocolVersion);
  info.set_transport(peer.transport());
  info.set_fallback(peer.fallback());
  for (const ThreadedDataPlane::Rail& rail : peer.rails()) {
    v1::RailInfo& entry = *info.add_rails() = DescribeRail(rail);
    if (!SeesAll(caller)) continue;
    entry.set_bytes_received(rail.report->bytes_received);
    entry.set_bytes_sent(rail.report->bytes_sent);
  }
}

void DescribeQuotas(Tenants& tenants, const Caller& caller, v1::GetStatusResponse& status) {
  // The account is held, so that it is listed.
  const std::shared_ptr<Account> own = tenants.AccountOf(caller.tenant());
  for (const auto& [tenant, account] : tenants.InUse()) {
    if (account != own && !SeesAll(caller)) continue;
    for (size_t i = 0; i < kQuotaNames.size(); ++i) {
      const auto quota = static_cast<Quota>(i);
      v1::QuotaInfo& info = *status.add_quotas();
      info.set_tenant(tenant);
      info.set_name(std::string(kQuotaNames[i]));
      info.set_used(account->used(quota));
      info.set_unlimited(account->limit(quota) == kUnlimited);
      if (!info.unlimited()) info.set_limit(account->limit(quota));
    }
  }
}

void DescribeDiscovery(const Core& core, v1::DiscoveryInfo& info) {
  const Standing& standing = core.directory.standing();
  if (standing.state == Standing::State::kOff) return;
  info.set_state(static_cast<v1::DiscoveryInfo::State>(standing.state));
  info.set_member(standing.member);
  info.set_reason(standing.reason);
  for (const config::Node& node : core.topology.description().nodes) {
    v1::DiscoveryInfo::Node& entry = *info.add_nodes();
    entry.set_node_id(node.node_id);
    if (node.control()) entry.set_address(node.control()->ToString());
  }
  for (const auto& [key, reason] : core.directory.skipped()) {
    v1::DiscoveryInfo::Skipped& entry = *info.add_skipped();
    entry.set_key(key);
    entry.set_reason(reason);
  }
}

void DescribeFailedLinks(const Core& core, const Caller& caller, v1::GetStatusResponse& status) {
  const std::function<bool(uid_t)> is_visible = UsersVisibleTo(caller);
  for (const auto& [key, failure] : core.link_failures->latest()) {
    if (!is_visible(key.first)) continue;
    v1::FailedLink& entry = *status.add_failed_links();
    entry.set_uid(key.first);
    entry.set_target(base::Printable(key.second));
    entry.set_ago_ms(MillisecondsOf(core.control.Now() - failure.ended));
    entry.set_reason(base::Printable(failure.cause.message()));
  }
}

void GetStatus(Core& core, const Caller& caller, v1::GetStatusResponse& status) {
  DescribeNode(core, *status.mutable_node());
  status.set_pid(getpid());
  DescribeDiscovery(core, *status.mutable_discovery());
  status.set_uptime_seconds((core.control.Now() - core.started) / std::chrono::seconds(1));
  for (const auto& [id, entry] : core.sessions.all()) {
    if (MaySee(caller, entry.session->owner())) Describe(*entry.session, *status.add_sessions());
  }
  for (const std::shared_ptr<Peer>& peer : core.peers.others())
    Describe(*peer, caller, *status.add_peers());
  for (const PeerTable::Loss& loss : core.peers.Losses()) {
    v1::LostPeer& lost = *status.add_lost_peers();
    lost.set_address(loss.address);
    lost.set_node_id(loss.node_id);
    lost.set_seconds((core.control.Now() - loss.since) / std::chrono::seconds(1));
    lost.set_reason(base::Printable(loss.reason.message()));
  }
  DescribeFailedLinks(core, caller, status);
  status.set_reload_failure(base::Printable(core.reload_result.message()));
  status.set_sees_all(SeesAll(caller));
  DescribeQuotas(core.tenants, caller, status);
  status.set_links(CountLinks(core, caller));
  status.set_fallbacks(core.channels.fallbacks());
  const v1::DrainInfo drain = core.drain.Describe();
  if (SeesAll(caller)) *status.mutable_drain() = drain;
  status.mutable_drain()->set_stage(drain.stage());
  status.mutable_drain()->set_seconds(drain.seconds());
}

std::string SettingsInForce(const Core& core) {
  Settings now = core.settings;
  now.tenancy = core.tenants.tenancy();
  now.log_level = log_level;
  now.node_id = core.topology.local().node_id;
  now.cluster_key = core.tls->key_file();
  return now.ToJson();
}

}  // namespace

bool SeesAll(const Caller& caller) { return caller.uid == 0 || caller.uid == geteuid(); }

bool MaySee(const Caller& caller, const Owner& owner) {
  return caller.uid == owner.uid || SeesAll(caller) || caller.tenant() == owner.tenant;
}

std::function<bool(uid_t)> UsersVisibleTo(const Caller& caller) {
  return [&caller, known = std::map<uid_t, bool>()](uid_t user) mutable {
    const auto [entry, is_new] = known.try_emplace(user);
    if (is_new)
      entry->second =
          MaySee(caller, {.uid = user, .tenant = caller.tenants->tenancy().TenantOf(user)});
    return entry->second;
  };
}

absl::Status CheckSeesAll(const Caller& caller, const char* what) {
  if (SeesAll(caller)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("only root and the daemon's own user, ",
                                                  geteuid(), ", may ", what, "; use sudo"));
}

v1::RailInfo DescribeRail(const DataPlane::Rail& rail) {
  const driver::RailReport::Health health = rail.report->health();
  v1::RailInfo info;
  info.set_local_ip(rail.local_ip);
  info.set_remote_ip(rail.remote_ip);
  info.set_up(health.up);
  info.set_encrypted(health.encrypted);
  info.set_reason(health.reason);
  info.set_failures(health.failures);
  return info;
}

void DescribeNode(const Core& core, v1::NodeInfo& node) {
  node.set_node_id(core.topology.local().node_id);
  if (const auto& address = core.topology.listen_address()) node.set_address(address->ToString());
  node.set_deploy_res_path(base::Printable(core.topology.local().DeployResPath()));
  node.set_version(NPULINK_VERSION);
  const Tls& tls = *core.tls;
  node.set_tls(tls.uses_certificates());
  if (node.tls()) node.set_certificate_expiry(absl::ToUnixSeconds(tls.expiry()));
  if (!tls.key_file().empty()) {
    node.set_cluster_key_file(base::Printable(tls.key_file()));
    for (const ClusterKey& key : tls.keys()) node.add_cluster_key_ids(key.Id());
  }
  node.set_driver(core.settings.driver);
  node.set_product(std::string(core.settings.product.name));
  node.set_soc_name(std::string(core.settings.product.soc_name));
  for (const Devices::Usage& usage : core.devices.List()) {
    v1::DeviceInfo& device = *node.add_devices();
    device.set_id(usage.id);
    device.set_physical_id(usage.physical_id);
    device.set_total_bytes(usage.total_bytes);
    device.set_used_bytes(usage.used_bytes);
    device.set_free_bytes(usage.free_bytes);
  }
}

void AddStatusMethods(Core& core, Methods& methods) {
  methods.Add<v1::GetStatusRequest, v1::GetStatusResponse>(
      [&core](const Caller& caller, const auto&, auto& response, Reply reply) {
        GetStatus(core, caller, response);
        reply(absl::OkStatus());
      });
  methods.Add<v1::GetSettingsRequest, v1::GetSettingsResponse>(
      [&core](const Caller& caller, const auto&, auto& response, Reply reply) {
        const absl::Status allowed = CheckSeesAll(caller, "read the settings");
        if (allowed.ok()) response.set_json(SettingsInForce(core));
        reply(allowed);
      });
}

}  // namespace npulink::daemon
