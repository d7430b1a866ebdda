#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/output/text.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

constexpr uint64_t kStuckAfterMs = 5000;
constexpr uint64_t kRecentMs = 60'000;
constexpr uint32_t kLongestList = 1000;

std::string AndMore(uint64_t count) {
  return count > 1 ? StrCat(" (and ", count - 1, " more)") : "";
}

// The list has at least one.
std::string FirstChannel(const v1::ListChannelsResponse& list, const char* state) {
  const v1::ChannelInfo& first = list.channels(0);
  return StrCat(first.link() ? "link " : "channel ", first.id(),
                first.remote_node_id() < 0 ? "" : StrCat(" to node ", first.remote_node_id()),
                " is ", state, AndMore(list.channels_size() + list.remaining()), ": ",
                first.reason());
}

void CheckLostPeers(const v1::GetStatusResponse& status, bool links_wait, Findings& findings) {
  if (status.lost_peers().empty()) return;
  const v1::LostPeer& first = status.lost_peers(0);
  findings.Add(links_wait ? Findings::Result::kFailed : Findings::Result::kWarning, "peers",
               StrCat("node ", first.node_id(), " has been lost for ", Duration(first.seconds()),
                      AndMore(status.lost_peers_size()), ": ", first.reason()),
               StrCat("Run `npulink doctor` on that node, and `npulink doctor --peer ",
                      first.node_id(), "` here. Links resume by themselves when it is back."));
}

void CheckLinks(const v1::ListChannelsResponse& suspended, const v1::ListChannelsResponse& faulted,
                uint32_t links, Findings& findings) {
  if (!suspended.channels().empty()) {
    findings.Fail("links", FirstChannel(suspended, "suspended"),
                  "Transfers on it fail until the other daemon and its application are back.");
  }
  if (!faulted.channels().empty()) {
    findings.Warn("links", FirstChannel(faulted, "faulted"),
                  "Restart the application at the other end, and let it link again. `npulink "
                  "unlink ID` removes a link's record.");
  } else if (suspended.channels().empty()) {
    findings.Pass("links", links == 0 ? "none" : StrCat(links, " ready"));
  }
}

void CheckFailedLinks(const v1::GetStatusResponse& status, Findings& findings) {
  const auto& all = status.failed_links();
  const auto recent = std::ranges::count_if(
      all, [](const v1::FailedLink& one) { return one.ago_ms() < kRecentMs; });
  if (recent == 0) return;
  const v1::FailedLink& last = *std::ranges::min_element(all, {}, &v1::FailedLink::ago_ms);
  findings.Warn("linking",
                StrCat("user ", last.uid(), " failed to link to ", last.target(),
                       " in the last minute", AndMore(recent), ": ", last.reason()),
                "Check that the other program has started, under that name and as a user of the "
                "same tenant. `sudo npulink status` on its node lists the endpoints.");
}

void CheckClients(const v1::GetStatusResponse& status, Findings& findings) {
  for (const v1::SessionInfo& session : status.sessions()) {
    if (!IsStopped(session.pid())) continue;
    return findings.Warn("clients",
                         StrCat("process ", session.pid(), " (", session.program(), ") of session ",
                                session.id(), " is stopped"),
                         StrCat("Let it go on with `kill -CONT ", session.pid(), "`, or end it."));
  }
}

void CheckTransfers(const v1::ListTransfersResponse& list, Findings& findings) {
  const auto is_stuck = [](const v1::TransferInfo& one) { return one.quiet_ms() >= kStuckAfterMs; };
  const auto stuck = std::find_if(list.transfers().begin(), list.transfers().end(), is_stuck);
  if (stuck != list.transfers().end()) {
    findings.Fail("stuck",
                  StrCat("transfer ", stuck->id(), " with peer ", stuck->peer(),
                         " has made no progress for ", Milliseconds(stuck->quiet_ms()),
                         AndMore(std::count_if(stuck, list.transfers().end(), is_stuck))),
                  "Run `npulink doctor` on both nodes. A stopped process holds up transfers of its "
                  "private memory.");
  }
  const auto is_recent = [](const v1::FailedTransfer& one) {
    return one.ago_ms() < kRecentMs && one.reason() != "cancelled";
  };
  const auto failed = std::find_if(list.failures().begin(), list.failures().end(), is_recent);
  if (failed == list.failures().end()) return;
  findings.Warn("failures",
                StrCat("transfer ", failed->transfer().id(), " failed in the last minute",
                       AndMore(std::count_if(failed, list.failures().end(), is_recent)), ": ",
                       failed->message()),
                "`npulink top` lists them, and both nodes' logs have their ids.");
}

void CheckHandOvers(const v1::ListHandOversResponse& list, Findings& findings) {
  const auto is_recent = [](const v1::HandOverInfo& one) {
    return one.ago_ms() < kRecentMs && one.outcome() != "cancelled";
  };
  const auto failed = std::find_if(list.ended().begin(), list.ended().end(), is_recent);
  if (failed == list.ended().end()) return;
  findings.Warn(
      "hand-overs",
      StrCat(failed->role(), " '", failed->key(), "' failed in the last minute",
             AndMore(std::count_if(failed, list.ended().end(), is_recent)), ": ", failed->detail()),
      "Compare `npulink handovers --failed` on the prefill and the decode node.");
}

}  // namespace

absl::Status CheckWork(const internal::Control& control, std::chrono::seconds patience,
                       const v1::GetStatusResponse& status, Findings& findings) {
  const auto list_in = [&](v1::ChannelState state, v1::ListChannelsResponse& list) {
    v1::ListChannelsRequest request;
    request.set_limit(1);
    request.set_state(state);
    return control.Call(request, list, patience);
  };
  v1::ListChannelsResponse suspended;
  v1::ListChannelsResponse faulted;
  RETURN_IF_ERROR(list_in(v1::SUSPENDED, suspended));
  RETURN_IF_ERROR(list_in(v1::FAULTED, faulted));
  CheckLostPeers(status, !suspended.channels().empty(), findings);
  CheckLinks(suspended, faulted, status.links(), findings);
  CheckFailedLinks(status, findings);
  CheckClients(status, findings);

  v1::ListTransfersRequest transfers_request;
  transfers_request.set_limit(kLongestList);
  v1::ListTransfersResponse transfers;
  RETURN_IF_ERROR(control.Call(transfers_request, transfers, patience));
  CheckTransfers(transfers, findings);

  v1::ListHandOversRequest hand_overs_request;
  hand_overs_request.set_limit(kLongestList);
  hand_overs_request.set_only_failed(true);
  v1::ListHandOversResponse hand_overs;
  RETURN_IF_ERROR(control.Call(hand_overs_request, hand_overs, patience));
  CheckHandOvers(hand_overs, findings);
  return absl::OkStatus();
}

}  // namespace npulink::cli
