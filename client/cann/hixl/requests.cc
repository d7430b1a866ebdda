#include "client/cann/hixl/requests.h"

#include <algorithm>
#include <utility>

namespace npulink::hixl {

::hixl::TransferReq Requests::Add(Operation operation, std::string remote, uint64_t cluster_id,
                                  const void* user_data) {
  return table_.Add(std::make_shared<const Request>(
      Request{std::move(operation), std::move(remote), cluster_id, user_data, ++added_}));
}

absl::StatusOr<Requests::Report> Requests::Poll(::hixl::TransferReq handle) {
  if (const auto request = table_.Find(handle)) {
    Report report{handle, request->user_data, request->operation.Await({})};
    if (!report.result) return report;
    // Of two threads that see it end, one reports it.
    if (table_.Remove(handle)) {
      if (!report.result->ok()) connections_.OnFailure(request->remote, request->cluster_id);
      return report;
    }
  }
  return absl::InvalidArgumentError(
      "the request is unknown; one is released when its end is reported, and by Disconnect");
}

std::vector<Requests::Report> Requests::PollAll(const ::hixl::GetTransferStatusArgs& filter) {
  auto all = table_.All();
  std::sort(all.begin(), all.end(), [](const auto& one, const auto& other) {
    return one.second->number < other.second->number;
  });
  std::vector<Report> reports;
  for (const auto& [handle, request] : all) {
    if (reports.size() == filter.max_query_count) break;
    absl::StatusOr<Report> report = Poll(handle);
    if (report.ok() && (report->result || !filter.skip_waiting)) {
      reports.push_back(*std::move(report));
    }
  }
  return reports;
}

absl::Status Requests::Cancel(const std::string& remote) {
  absl::Status unfenced;
  auto doomed = table_.All();
  std::erase_if(doomed, [&remote](const auto& entry) { return entry.second->remote != remote; });
  // All at once, so that a silent daemon is waited for only once.
  for (const auto& [handle, request] : doomed) request->operation.RequestCancel();
  for (const auto& [handle, request] : doomed) {
    const absl::Status result = request->operation.Wait();
    if (absl::IsDataLoss(result)) unfenced.Update(result);
    table_.Remove(handle);
  }
  return unfenced;
}

}  // namespace npulink::hixl
