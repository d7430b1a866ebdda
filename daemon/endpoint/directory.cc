#include "daemon/endpoint/directory.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/tenant/account.h"

namespace npulink::daemon {
namespace {

// The news of a node gets this long to reach all the others.
constexpr std::chrono::seconds kNewcomerTime{5};

}  // namespace

absl::StatusOr<Listing> Directory::Find(const std::string& tenant, uint64_t cluster_id) const {
  std::vector<Listing> found;
  for (const config::HostPort& name : names_.NamesOf(tenant, cluster_id)) {
    found.push_back({topology_.local().node_id, tenant, name});
  }
  for (auto next = by_cluster_id_.lower_bound({cluster_id, {}});
       found.size() < 2 && next != by_cluster_id_.end() && next->first == cluster_id; ++next) {
    const Listing& listing = next->second;
    if (listing.tenant == tenant && topology_.description().FindNode(listing.node_id) != nullptr) {
      found.push_back(listing);
    }
  }
  if (found.empty()) return NotListed(tenant, cluster_id);
  if (found.size() == 1) return found.front();
  return absl::FailedPreconditionError(absl::StrCat(
      "the id is ambiguous: both ", found[0].name.ToString(), " on node ", found[0].node_id,
      " and ", found[1].name.ToString(), " on node ", found[1].node_id,
      " have it; give each endpoint an id of its own, or link by name"));
}

absl::Status Directory::NotListed(const std::string& tenant, uint64_t cluster_id) const {
  const std::string none =
      absl::StrCat("no named endpoint of ", DescribeTenant(tenant), " has the id ", cluster_id);
  if (standing_.state == Standing::State::kOff) {
    return absl::InvalidArgumentError(
        absl::StrCat(none, " on node ", topology_.local().node_id,
                     "; to find one on another node, give its name, or run npulinkd with --etcd"));
  }
  if (standing_.state == Standing::State::kJoined) return absl::UnavailableError(none);
  return absl::UnavailableError(
      absl::StrCat(none, ", and this node has not joined through etcd at ", standing_.member,
                   standing_.reason.empty() ? " yet" : ": ", standing_.reason));
}

absl::Status Directory::List(const Listing& listing, uint64_t cluster_id) {
  if (cluster_ids_.size() >= kMaxListings) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a daemon learns of ", kMaxListings, " endpoints"));
  }
  cluster_ids_.emplace(listing, cluster_id);
  by_cluster_id_.emplace(cluster_id, listing);
  return absl::OkStatus();
}

void Directory::Unlist(const Listing& listing) {
  const auto entry = cluster_ids_.extract(listing);
  if (!entry.empty()) by_cluster_id_.erase({entry.mapped(), listing});
}

void Directory::UnlistNodes(absl::FunctionRef<bool(int)> chosen) {
  std::erase_if(cluster_ids_, [&](const auto& entry) { return chosen(entry.first.node_id); });
  std::erase_if(by_cluster_id_, [&](const auto& entry) { return chosen(entry.second.node_id); });
}

bool Directory::IsNewcomer() const {
  if (joined_) return control_.Now() < *joined_ + kNewcomerTime;
  return standing_.state != Standing::State::kOff && standing_.state != Standing::State::kRefused;
}

void Directory::set_standing(Standing standing) {
  if (standing.state == Standing::State::kJoined) joined_ = control_.Now();
  standing_ = std::move(standing);
}

}  // namespace npulink::daemon
