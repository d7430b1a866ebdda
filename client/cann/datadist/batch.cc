#include "client/cann/datadist/batch.h"

#include <chrono>
#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/cann/datadist/codes.h"
#include "client/cann/datadist/options.h"
#include "client/core/api/private.h"
#include "proto/base/features.h"
#include "proto/base/status_macros.h"

namespace npulink::datadist {
namespace {

using llm_datadist::ClusterInfo;
using llm_datadist::IpInfo;

absl::Status CheckOffered(const std::string& call) {
  ASSIGN_OR_RETURN(const npulink::Session session, npulink::Session::Default());
  return extension::CheckCallAvailable(session, call);
}

BatchResult Refused(const absl::Status& reason) {
  return {.code = VendorCode(reason, Step::kOther), .causes = std::string(reason.message())};
}

class Batch {
 public:
  // An error here refuses the whole call.
  static absl::StatusOr<Batch> Of(const std::vector<ClusterInfo>& clusters, int32_t timeout_ms,
                                  bool needs_names) {
    if (timeout_ms <= 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("timeout_in_millis is ", timeout_ms, "; it must be positive"));
    }
    if (clusters.empty()) return absl::InvalidArgumentError("the list of clusters is empty");
    Batch batch;
    for (const ClusterInfo& cluster : clusters) RETURN_IF_ERROR(batch.Add(cluster, needs_names));
    return batch;
  }

  // Runs the entries that were not refused.
  BatchResult Run(
      Step step,
      absl::FunctionRef<std::vector<absl::Status>(absl::Span<const LinkTarget>)> action) {
    std::vector<absl::Status> results;
    if (!targets_.empty()) results = action(targets_);
    BatchResult all;
    size_t next = 0;
    for (const Entry& entry : entries_) {
      const absl::Status& result = entry.refusal.ok() ? results[next++] : entry.refusal;
      all.codes.push_back(VendorCode(result, step));
      if (result.ok()) continue;
      all.code = all.codes.back();
      absl::StrAppend(&all.causes, all.causes.empty() ? "" : "; ", "cluster ", entry.cluster_id,
                      ": ", result.message());
    }
    return all;
  }

 private:
  struct Entry {
    uint64_t cluster_id = 0;
    absl::Status refusal;
  };

  absl::Status Add(const ClusterInfo& cluster, bool needs_name) {
    for (const IpInfo& address : cluster.local_ip_infos) {
      RETURN_IF_ERROR(NameOf(address).status());
    }
    std::string name;
    for (const IpInfo& address : cluster.remote_ip_infos) {
      ASSIGN_OR_RETURN(name, NameOf(address));
    }
    Entry& entry = entries_.emplace_back(Entry{cluster.remote_cluster_id});
    const bool by_id = cluster.remote_ip_infos.empty() && CheckOffered(kFindingClusterIds).ok();
    if (needs_name && !by_id && cluster.remote_ip_infos.size() != 1) {
      entry.refusal = absl::InvalidArgumentError(absl::StrCat(
          "remote_ip_infos has ", cluster.remote_ip_infos.size(), " addresses; it needs one"));
    } else {
      targets_.push_back({cluster.remote_cluster_id, needs_name ? name : ""});
    }
    return absl::OkStatus();
  }

  std::vector<Entry> entries_;
  std::vector<LinkTarget> targets_;
};

}  // namespace

BatchResult LinkClusters(Links& links, const std::vector<ClusterInfo>& clusters,
                         int32_t timeout_ms) {
  absl::StatusOr<Batch> batch = Batch::Of(clusters, timeout_ms, /*needs_names=*/true);
  if (!batch.ok()) return Refused(batch.status());
  return batch->Run(Step::kLink, [&](absl::Span<const LinkTarget> targets) {
    return links.Link(targets, std::chrono::milliseconds(timeout_ms));
  });
}

BatchResult UnlinkClusters(Links& links, const std::vector<ClusterInfo>& clusters,
                           int32_t timeout_ms, bool force) {
  const absl::Status offered = CheckOffered("UnlinkLlmClusters");
  if (!offered.ok()) return Refused(offered);
  const UnlinkMode mode = force ? UnlinkMode::kForce : UnlinkMode::kBothEnds;
  absl::StatusOr<Batch> batch = Batch::Of(clusters, timeout_ms, links.UnlinkNeedsName(mode));
  if (!batch.ok()) return Refused(batch.status());
  return batch->Run(Step::kUnlink, [&](absl::Span<const LinkTarget> targets) {
    return links.Unlink(targets, mode, std::chrono::milliseconds(timeout_ms));
  });
}

}  // namespace npulink::datadist
