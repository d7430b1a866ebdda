#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

// A person reads no more than this. --json has as many as the daemon gives.
constexpr uint32_t kHandOversInTable = 10;
constexpr uint32_t kMostHandOvers = 10'000;
constexpr size_t kKeyColumns = 40;

std::string HolderOf(const v1::HandOverInfo& info) {
  return info.pid() == 0 ? "-" : StrCat(info.pid());
}

std::string BlockCount(const v1::HandOverInfo& info) {
  // Caches usually share one list of blocks.
  uint64_t most = 0;
  for (const v1::HandOverInfo::Cache& cache : info.caches())
    most = std::max(most, cache.block_count());
  return info.caches().empty() ? "-" : StrCat(most);
}

// Runs of neighbours are shortened, as in "3-7, 11".
std::string BlockList(const v1::HandOverInfo::Cache& cache) {
  std::vector<std::string> runs;
  for (int first = 0, last = 0; first < cache.blocks_size(); first = ++last) {
    while (last + 1 < cache.blocks_size() && cache.blocks(last + 1) == cache.blocks(last) + 1)
      ++last;
    runs.push_back(last == first ? StrCat(cache.blocks(first))
                                 : StrCat(cache.blocks(first), "-", cache.blocks(last)));
  }
  const uint64_t unlisted = cache.block_count() - cache.blocks_size();
  return StrCat("cache ", cache.id(), ": ", runs.empty() ? "no block" : absl::StrJoin(runs, ", "),
                unlisted == 0 ? "" : StrCat(" and ", unlisted, " more"));
}

std::string NoteOn(const v1::HandOverInfo& info, bool with_blocks) {
  std::vector<std::string> parts;
  if (!info.detail().empty()) parts.push_back(info.detail());
  for (const v1::HandOverInfo::Cache& cache : info.caches()) {
    if (with_blocks) parts.push_back(BlockList(cache));
  }
  return absl::StrJoin(parts, "; ");
}

void PrintHandOvers(const v1::ListHandOversResponse& list, const Arguments& arguments) {
  const bool with_blocks = arguments.Flag("KEY");
  // In the overview each row keeps to one line.
  const auto key_of = [&](const v1::HandOverInfo& info) {
    return with_blocks ? info.key() : Clip(info.key(), kKeyColumns);
  };
  Table live({"LIVE", "ROLE", "PID", "BLOCKS", "FOR"});
  for (const v1::HandOverInfo& info : list.live()) {
    live.Add(
        {key_of(info), info.role(), HolderOf(info), BlockCount(info), Milliseconds(info.age_ms())},
        NoteOn(info, with_blocks));
  }
  if (!list.live().empty()) {
    std::cout << live;
  } else if (!arguments.Flag("--failed")) {
    std::cout << "No live hand-overs" << (with_blocks ? " with that key" : "") << ".\n";
  }
  if (list.more_live() > 0) std::cout << "and " << list.more_live() << " more\n";

  Table ended({"ENDED", "ROLE", "OUTCOME", "TOOK", "AGO"});
  for (const v1::HandOverInfo& info : list.ended()) {
    ended.Add({key_of(info), info.role(), info.outcome(), Milliseconds(info.age_ms()),
               Milliseconds(info.ago_ms())},
              NoteOn(info, with_blocks));
  }
  if (!list.ended().empty()) std::cout << '\n' << ended;
  if (list.more_ended() > 0) std::cout << "and " << list.more_ended() << " more\n";
  std::cout << '\n'
            << list.done() << " done and " << list.failed()
            << " failed since the daemon started.\n";
}

absl::Status HandOvers(const Arguments& arguments) {
  const bool as_json = arguments.Flag("--json");
  v1::ListHandOversRequest request;
  request.set_key(base::Printable(arguments.Text("KEY")));
  request.set_only_failed(arguments.Flag("--failed"));
  request.set_limit(as_json ? kMostHandOvers : kHandOversInTable);
  if (arguments.Flag("--limit")) {
    ASSIGN_OR_RETURN(const uint32_t limit, arguments.Number("--limit", 1, kMostHandOvers));
    request.set_limit(limit);
  }
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::ListHandOversResponse list;
  RETURN_IF_ERROR(control->Call(request, list));
  as_json ? PrintJsonArray(list.live(), list.ended()) : PrintHandOvers(list, arguments);
  return absl::OkStatus();
}

const Registration kHandOvers({
    .name = "handovers",
    .summary = "List offers and claims, and how the latest ended",
    .parameters =
        {{"[KEY]", "", "Only keys that contain this, whole and with their blocks"},
         {"--failed", "", "Only those that have failed"},
         {"--limit", "N",
          "The most live ones, and the most ended ones (default: 10; with --json, 10000)"},
         SocketOption(),
         JsonFlag()},
    .run = HandOvers,
});

}  // namespace
}  // namespace npulink::cli
