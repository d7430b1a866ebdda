#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/output/draining.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

constexpr uint64_t kMaxDrainSeconds = 86'400;
constexpr std::chrono::milliseconds kDrainPollPeriod{50};
constexpr std::chrono::milliseconds kProgressPeriod{1000};
constexpr uint32_t kListedTransfers = 10;

// Returns when the node is drained, serves again, or at the time-out.
absl::StatusOr<v1::GetStatusResponse> AwaitDrained(const internal::Control& control,
                                                   std::chrono::seconds timeout, bool shown) {
  const auto began = std::chrono::steady_clock::now();
  auto next_word = began + kProgressPeriod / 2;
  for (std::string said;; std::this_thread::sleep_for(kDrainPollPeriod)) {
    v1::GetStatusResponse status;
    RETURN_IF_ERROR(control.Call(v1::GetStatusRequest(), status));
    const v1::DrainInfo& drain = status.drain();
    const auto now = std::chrono::steady_clock::now();
    if (drain.stage() == v1::DrainInfo::DRAINED || drain.stage() == v1::DrainInfo::SERVING ||
        now - began >= timeout) {
      return status;
    }
    if (!shown || now < next_word || DrainStage(drain) == said) continue;
    said = DrainStage(drain);
    next_word = now + kProgressPeriod;
    std::cout << "  " << said << '\n' << std::flush;
  }
}

absl::Status ShowWhatIsLeft(const internal::Control& control, const v1::GetStatusResponse& status) {
  Table sessions({"SESSION", "PID", "UID", "PROGRAM", "OFFERS", "CLAIMS"});
  for (const v1::SessionInfo& session : status.sessions()) {
    const uint32_t claims = session.claims() + session.own_claims();
    if (session.offers() + claims == 0) continue;
    sessions.Add({StrCat(session.id()), session.pid() == 0 ? "-" : StrCat(session.pid()),
                  StrCat(session.uid()), session.program(), StrCat(session.offers()),
                  StrCat(claims)});
  }
  if (status.drain().offers() + status.drain().claims() > 0) std::cout << '\n' << sessions;

  v1::ListTransfersRequest request;
  request.set_limit(kListedTransfers);
  v1::ListTransfersResponse list;
  RETURN_IF_ERROR(control.Call(request, list));
  Table transfers({"TRANSFER", "SESSION", "LINK", "PEER", "WAY", "DONE", "OF", "QUIET"});
  for (const v1::TransferInfo& one : list.transfers()) {
    transfers.Add({one.id(), StrCat(one.session()), StrCat(one.link()), one.peer(), one.direction(),
                   Bytes(one.bytes_done()), Bytes(one.bytes_total()),
                   StrCat(one.quiet_ms() / 1000, " s")});
  }
  if (!list.transfers().empty()) std::cout << '\n' << transfers;
  if (list.remaining() > 0) std::cout << "and " << list.remaining() << " more\n";
  std::cout << '\n';
  return absl::OkStatus();
}

absl::Status Drain(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint64_t timeout, arguments.Number("--timeout", 0, kMaxDrainSeconds));
  ASSIGN_OR_RETURN(const uint64_t grace, arguments.Number("--grace", 0, kMaxDrainSeconds));
  const bool as_json = arguments.Flag("--json");
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::DrainRequest request;
  request.set_undo(arguments.Flag("--undo"));
  // What begins in the grace needs time to end.
  request.set_grace_ms(std::min(grace * 1000, timeout * 500));
  v1::DrainResponse response;
  RETURN_IF_ERROR(control->Call(request, response));
  if (!response.not_stored().empty()) {
    std::cerr << "npulink: a restart will end this drain: " << ForTerminal(response.not_stored())
              << '\n';
  }
  if (!as_json) {
    std::cout << (request.undo() ? "Serving again.\n" : "Draining: new links are refused.\n")
              << std::flush;
  }

  v1::GetStatusResponse status;
  if (!request.undo()) {
    ASSIGN_OR_RETURN(status, AwaitDrained(*control, std::chrono::seconds(timeout), !as_json));
  }
  const v1::DrainInfo& drain = status.drain();
  if (as_json) PrintJson([&](JsonWriter& json) { WriteMessage(drain, json); });
  if (request.undo()) return absl::OkStatus();
  if (drain.stage() == v1::DrainInfo::SERVING) {
    return absl::AbortedError("somebody has ended the drain, and the node serves again");
  }
  if (drain.stage() == v1::DrainInfo::DRAINED) {
    if (!as_json)
      std::cout << "Drained. It stays so, through restarts too, until `npulink drain --undo`.\n";
    return absl::OkStatus();
  }
  if (!as_json) RETURN_IF_ERROR(ShowWhatIsLeft(*control, status));
  return absl::DeadlineExceededError(
      StrCat("after ", timeout, " s, still left: ", LeftToDrain(drain),
             "\nThe node goes on draining. Run this again to wait, or with --undo to serve."));
}

const Registration kDrain({
    .name = "drain",
    .summary = "Refuse new links, and wait for what is in flight",
    .parameters = {{"--timeout", "S", "The most seconds to wait", "60"},
                   {"--grace", "S",
                    "The most seconds for which busy links still take new transfers; never more "
                    "than half of the time-out",
                    "5"},
                   {"--undo", "", "End draining, and serve again"},
                   SocketOption(),
                   JsonFlag()},
    .run = Drain,
});

}  // namespace
}  // namespace npulink::cli
