#include <chrono>
#include <iostream>
#include <thread>
#include <utility>

#include "client/cli/command.h"
#include "client/cli/output/text.h"
#include "client/cli/top/activity.h"
#include "client/cli/top/screen.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

constexpr uint64_t kLongestInterval = 3600;
// Keys wait while the daemon is asked.
constexpr std::chrono::seconds kLivePatience{2};
constexpr std::chrono::milliseconds kFirstInterval{250};

absl::Status ShowLive(const std::string& socket, std::chrono::seconds interval) {
  Screen screen;
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(socket));
  ASSIGN_OR_RETURN(Look after, Look::At(*control, kLivePatience));
  Look before = after;
  // Why the view is stale.
  absl::Status silence;
  for (auto due = after.time + kFirstInterval;;) {
    const Screen::Event event = screen.Wait(due);
    if (event == Screen::Event::kQuit) return absl::OkStatus();
    if (event == Screen::Event::kTime) {
      absl::StatusOr<Look> next = Look::At(*control, kLivePatience);
      silence = next.status();
      if (next.ok()) before = std::exchange(after, *std::move(next));
      if (!silence.ok() && !absl::IsDeadlineExceeded(silence)) return silence;
      due = std::chrono::steady_clock::now() + interval;
    }
    const auto [columns, rows] = screen.size();
    screen.Draw(silence.ok() ? Activity(before, after).Lines(columns, rows)
                             : Wrap(silence.message(), columns));
  }
}

absl::Status PrintSnapshots(const std::string& socket, std::chrono::seconds interval,
                            uint64_t count, bool as_json) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(socket));
  ASSIGN_OR_RETURN(Look before, Look::At(*control, internal::kControlTimeout));
  for (uint64_t printed = 0; (count == 0 || printed < count) && std::cout.flush(); ++printed) {
    std::this_thread::sleep_until(before.time + interval);
    ASSIGN_OR_RETURN(Look after, Look::At(*control, internal::kControlTimeout));
    const Activity activity(before, after);
    if (as_json) {
      PrintJson([&](JsonWriter& json) { activity.Write(json); });
    } else {
      if (printed > 0) std::cout << '\n';
      for (const std::string& line : activity.Lines(kColumns, SIZE_MAX)) std::cout << line << '\n';
    }
    before = std::move(after);
  }
  return absl::OkStatus();
}

absl::Status Top(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint64_t seconds, arguments.Number("--interval", 1, kLongestInterval));
  const std::chrono::seconds interval(seconds);
  const std::string& socket = arguments.Text("--socket");
  const bool as_json = arguments.Flag("--json");
  if (arguments.Flag("--count")) {
    ASSIGN_OR_RETURN(const uint64_t count, arguments.Number("--count", 0, UINT32_MAX));
    return PrintSnapshots(socket, interval, count, as_json);
  }
  if (as_json || !Screen::Available()) return PrintSnapshots(socket, interval, 1, as_json);
  return ShowLive(socket, interval);
}

const Registration kTop({
    .name = "top",
    .summary = "Watch links, rates and stuck or failed transfers",
    .parameters = {{"--interval", "SECONDS", "The time between two views", "1"},
                   {"--count", "N",
                    "Print N plain snapshots, or with 0 go on. Without it, a terminal gets a live "
                    "view that q ends, and all else one snapshot"},
                   SocketOption(),
                   JsonFlag()},
    .run = Top,
});

}  // namespace
}  // namespace npulink::cli
