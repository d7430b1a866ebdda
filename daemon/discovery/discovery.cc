#include "daemon/discovery/discovery.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "config/text.h"
#include "daemon/process/log.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

// So many are logged and shown.
constexpr size_t kMaxSkipped = 100;
constexpr size_t kMaxShownKeyBytes = 512;
// A live daemon that loses its record writes it again sooner, and so keeps its links.
constexpr std::chrono::seconds kTimeToRepublish{2};

std::string OwnRecord(const Topology& topology) {
  return NodeRecord::Write(topology.description(), topology.local());
}

}  // namespace

absl::Status Discovery::Check(const Topology& topology) {
  const absl::Status fault =
      topology.listen_address()
          ? NodeRecord::Read(OwnRecord(topology), topology.local().node_id).status()
          : absl::InvalidArgumentError("its address is not one of this host");
  if (fault.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cannot publish node ", topology.local().node_id,
                                                 " in etcd: ", fault.message()));
}

Discovery::Discovery(driver::Executor& control, const EtcdOptions& options, Topology& topology,
                     PeerTable& peers, NameTable& names, Directory& directory)
    : control_(control),
      prefix_(options.prefix),
      grace_(options.lease + Registrar::kLongestPause + EtcdClient::kPatience),
      file_(topology),
      topology_(topology),
      peers_(peers),
      directory_(directory),
      registrar_(options, topology.local().node_id, *topology.listen_address(), OwnRecord(topology),
                 *this) {
  directory_.set_standing({Standing::State::kConnecting, options.members.front().url});
  names.Watch([this](const std::string& tenant, const config::HostPort& name,
                     std::optional<uint64_t> cluster_id) {
    registrar_.Publish(EndpointKey(prefix_, {topology_.local().node_id, tenant, name}),
                       cluster_id ? std::optional(absl::StrCat(*cluster_id)) : std::nullopt);
  });
}

absl::Status Discovery::Rebase(Topology file) {
  RETURN_IF_ERROR(Check(file));
  file_ = std::move(file);
  registrar_.Publish(NodeKey(prefix_, file_.local().node_id), OwnRecord(file_));
  Merge();
  return absl::OkStatus();
}

void Discovery::OnRecords(std::vector<Record> records, bool complete) {
  control_.Post([this, records = std::move(records), complete]() mutable {
    if (complete) StartAfresh(records);
    for (Record& record : records) {
      const absl::Status fault =
          record.kind == Record::Kind::kNode ? ApplyNode(record) : ApplyEndpoint(record);
      const std::string key = base::Printable(record.key.substr(0, kMaxShownKeyBytes));
      faults_.erase(key);
      if (!fault.ok() && !record.deleted && faults_.size() < kMaxSkipped) {
        faults_[key] = base::Printable(fault.message());
      }
    }
    ReportSkipped();
  });
}

void Discovery::OnStanding(Standing standing) {
  control_.Post([this, standing = std::move(standing)]() mutable { Adopt(std::move(standing)); });
}

// etcd may have lost its data, so a node that it lacks has a while to come back.
void Discovery::StartAfresh(const std::vector<Record>& records) {
  const std::vector<int> known = roster_.ids();
  absent_ = {known.begin(), known.end()};
  for (const Record& record : records) {
    if (record.kind == Record::Kind::kNode) absent_.erase(record.listing.node_id);
  }
  directory_.UnlistNodes([this](int node_id) { return !absent_.contains(node_id); });
  faults_.clear();
  grace_timer_ = control_.After(grace_, [this] { ForgetAbsent(); });
}

// A faulty record leaves the node as it was.
absl::Status Discovery::ApplyNode(Record& record) {
  const int id = record.listing.node_id;
  if (record.deleted && roster_.Erase(id)) MergeSoon();
  if (record.deleted || !record.fault.ok()) return record.fault;
  if (absent_.erase(id) != 0) directory_.UnlistNodes([id](int node_id) { return node_id == id; });
  ASSIGN_OR_RETURN(const bool changed, roster_.Put(std::move(record.node)));
  if (changed) MergeSoon();
  return absl::OkStatus();
}

absl::Status Discovery::ApplyEndpoint(const Record& record) {
  directory_.Unlist(record.listing);
  if (record.deleted || !record.fault.ok()) return record.fault;
  return directory_.List(record.listing, record.cluster_id);
}

void Discovery::ForgetAbsent() {
  if (absent_.empty()) return;
  directory_.UnlistNodes([this](int node_id) { return absent_.contains(node_id); });
  for (const int id : std::exchange(absent_, {})) roster_.Erase(id);
  Merge();
}

void Discovery::MergeSoon() {
  if (std::exchange(merge_posted_, true)) return;
  control_.Post([this] {
    merge_posted_ = false;
    Merge();
  });
}

void Discovery::Merge() {
  Roster::Merged merged = roster_.MergeInto(file_.description(), file_.local());
  NoteChanges(topology_.description(), merged.description);
  topology_ = file_.With(std::move(merged.description));
  conflicts_.clear();
  for (auto& [id, conflict] : merged.conflicts) {
    if (conflicts_.size() < kMaxSkipped) conflicts_[NodeKey(prefix_, id)] = std::move(conflict);
  }
  ReportSkipped();
}

void Discovery::NoteChanges(const config::Description& before, const config::Description& after) {
  for (const config::Node& node : after.nodes) {
    const config::Node* const old = before.FindNode(node.node_id);
    if (!node.control() || (old != nullptr && old->control() == node.control())) continue;
    Log(Level::kInfo, "node ", node.node_id, " is at ", node.control()->ToString());
  }
  for (const config::Node& node : before.nodes) {
    const int id = node.node_id;
    const config::Node* const now = after.FindNode(id);
    if (now != nullptr && now->control() == node.control()) continue;
    if (now == nullptr) Log(Level::kInfo, "node ", id, " has left");
    departures_[id] = control_.After(kTimeToRepublish, [this, id] {
      departures_.erase(id);
      peers_.LoseIfUnlisted(id);
    });
  }
}

void Discovery::Adopt(Standing standing) {
  using enum Standing::State;
  if (standing.state == kJoined) {
    Log(Level::kInfo, "joined the cluster ", prefix_, " through etcd at ", standing.member);
  } else if (standing.state == kRefused) {
    Log(Level::kError, "not in the cluster ", prefix_, ": ", standing.reason);
  } else if (directory_.standing().state != kUnreachable) {
    Log(Level::kWarning, "cannot use etcd at ", standing.member,
        ", so the known nodes stay as they are: ", standing.reason);
  }
  if (standing.state == kUnreachable) grace_timer_ = {};
  directory_.set_standing(std::move(standing));
}

void Discovery::ReportSkipped() {
  Directory::Skipped skipped = faults_;
  skipped.insert(conflicts_.begin(), conflicts_.end());
  for (const auto& [key, reason] : skipped) {
    const auto old = directory_.skipped().find(key);
    if (old != directory_.skipped().end() && old->second == reason) continue;
    Log(Level::kWarning, "skipping etcd's ", key, ": ", reason);
  }
  directory_.set_skipped(std::move(skipped));
}

}  // namespace npulink::daemon
