// One party to channels.

#ifndef NPULINK_DAEMON_ENDPOINT_ENDPOINT_H_
#define NPULINK_DAEMON_ENDPOINT_ENDPOINT_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/btree_map.h"
#include "absl/functional/any_invocable.h"
#include "config/address.h"
#include "daemon/tenant/account.h"
#include "daemon/transfer/channel_access.h"
#include "npulink/v1/peer.pb.h"

namespace npulink::daemon {

struct Channel;
class LinkJournal;

// This is what endpoints and channels need of their session.
struct Owner {
  uint32_t session = 0;
  uid_t uid = 0;
  // Only ends of one tenant can find each other. It is fixed when the session attaches.
  std::string tenant;
  std::shared_ptr<Account> account;
  uint64_t incarnation = 0;
  std::shared_ptr<SessionResources> resources = std::make_shared<SessionResources>();
  std::shared_ptr<ChannelAccessTable> channels = std::make_shared<ChannelAccessTable>();
  // This is null once the session is ending, so that a daemon that stops leaves its links to the
  // next.
  std::shared_ptr<LinkJournal> journal;
  // True from the instant the process ends, before the control loop has heard of it.
  absl::AnyInvocable<bool() const> has_ended = [] { return false; };
};

struct Endpoint {
  Channel* LinkTo(uint64_t cluster) const {
    const auto found = links.find(cluster);
    return found == links.end() ? nullptr : found->second;
  }

  void Describe(v1::Party& party) const {
    party.set_incarnation(owner.incarnation);
    party.set_endpoint(id);
    party.set_session(owner.session);
    party.set_uid(owner.uid);
    party.set_tenant(owner.tenant);
    party.set_device(device);
    party.set_cluster_id(cluster_id);
    if (name) party.set_name(name->ToString());
  }

  const Owner& owner;
  uint32_t id = 0;
  int device = 0;
  uint64_t cluster_id = 0;
  // NameTable keeps this.
  std::optional<config::HostPort> name;
  // ChannelTable keeps these: its links by the other end's cluster id, and the rest by their ids.
  absl::btree_map<uint64_t, Channel*> links;
  absl::btree_map<uint64_t, Channel*> other_channels;
  // This also has the links that were closed while transfers still held them, by cluster id.
  std::multimap<uint64_t, std::weak_ptr<ChannelAccess>> closing_links;
  // What waits on the endpoint's behalf holds this weakly. It is null once the endpoint is closed,
  // while its last channels are still being closed.
  std::shared_ptr<void> life = std::make_shared<bool>();
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ENDPOINT_ENDPOINT_H_
