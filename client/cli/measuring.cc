#include "client/cli/measuring.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using harness::Figures;
using harness::Measurement;
using harness::Workload;

constexpr uint64_t kLargestPoolMib = 65'536;
constexpr char kHelperCommand[] = "harness-helper";

const Registration kHelper({.name = kHelperCommand,
                            .parameters = {{"ROLE"}},
                            .run = [](const Arguments& arguments) {
                              return harness::RunHelper(arguments.Text("ROLE"));
                            }});

// Overwrites the terminal's current line.
void ShowLine(const std::string& text) {
  std::cerr << absl::StrFormat("\r%-*s\r", kColumns - 1, text);
}

void ShowBar(uint32_t done, uint32_t total) {
  constexpr size_t kCells = 40;
  ShowLine(absl::StrFormat("Moving and checking  [%-*s] %d/%d", kCells,
                           std::string(kCells * done / total, '#'), done, total));
}

double Ratio(const Measurement& measurement) {
  const double baseline = measurement.figures.at(1).MedianGbPerSecond();
  return baseline > 0 ? measurement.figures[0].MedianGbPerSecond() / baseline : 0;
}

void WriteSpeeds(const std::string& prefix, const Figures& figures, JsonWriter& json) {
  const std::vector<double>& runs = figures.gb_per_second;
  json.String(prefix + "gb_per_s");
  json.Double(figures.MedianGbPerSecond());
  json.String(prefix + "min_gb_per_s");
  json.Double(runs.empty() ? 0 : std::ranges::min(runs));
  json.String(prefix + "max_gb_per_s");
  json.Double(runs.empty() ? 0 : std::ranges::max(runs));
}

void WriteReport(const ScenarioNames& names, const Workload& workload,
                 const Measurement& measurement, JsonWriter& json) {
  const Figures& ours = measurement.figures.front();
  json.StartObject();
  for (const auto& [key, text] : {std::pair("workload", names.workload),
                                  {"transport", measurement.transport},
                                  {"memory", names.memory},
                                  {"op", names.operation}}) {
    json.Key(key);
    json.String(text);
  }
  for (const auto& [key, count] : {std::pair("bytes", workload.run_bytes()),
                                   {"pieces", workload.run_pieces()},
                                   {"pool_bytes", workload.pool_bytes()},
                                   {"runs", ours.gb_per_second.size()}}) {
    json.Key(key);
    json.Uint64(count);
  }
  json.Key("encrypted");
  json.Bool(measurement.encrypted);
  json.Key("link_ms");
  json.Double(ours.link_seconds * 1e3);
  json.Key("unlink_ms");
  json.Double(ours.unlink_seconds * 1e3);
  WriteSpeeds("", ours, json);
  if (measurement.figures.size() > 1) {
    json.Key("baseline");
    json.String(measurement.figures[1].contender);
    WriteSpeeds("baseline_", measurement.figures[1], json);
    json.Key("ratio");
    json.Double(Ratio(measurement));
  }
  json.Key("verified");
  json.Bool(measurement.verdict.ok());
  json.EndObject();
}

std::string Speed(const Figures& figures) {
  const double median = figures.MedianGbPerSecond();
  const int decimals = median < 0.1 ? 4 : 2;
  return absl::StrFormat("%.*f GB/s (median of %d, from %.*f to %.*f)", decimals, median,
                         figures.gb_per_second.size(), decimals,
                         std::ranges::min(figures.gb_per_second), decimals,
                         std::ranges::max(figures.gb_per_second));
}

Table Report(const ScenarioNames& names, const Workload& workload, const Measurement& measurement) {
  const Figures& ours = measurement.figures.front();
  Table table;
  table.Add({"workload", absl::StrFormat("%s: %s in %d pieces, from a pool of %s", names.workload,
                                         Bytes(workload.run_bytes()), workload.run_pieces(),
                                         Bytes(workload.pool_bytes()))});
  table.Add({"path", absl::StrCat(names.memory, " memory, over ", measurement.transport,
                                  measurement.encrypted ? ", encrypted" : "")});
  if (!measurement.verdict.ok()) {
    table.Add({"verified", "NO"});
    return table;
  }
  table.Add({"link", absl::StrFormat("%.2f ms", ours.link_seconds * 1e3)});
  table.Add({names.operation, Speed(ours)});
  if (measurement.figures.size() > 1) {
    table.Add({measurement.figures[1].contender, Speed(measurement.figures[1])});
    table.Add({"ratio", absl::StrFormat("%.2f", Ratio(measurement))});
  }
  table.Add({"verified", "every byte of every run, and the untouched blocks too"});
  table.Add({"unlink", absl::StrFormat("%.2f ms", ours.unlink_seconds * 1e3)});
  return table;
}

}  // namespace

Parameter PoolOption() {
  return {"--pool-mib", "N", "The most memory for each pool, in MiB",
          absl::StrCat(harness::kDefaultPoolMib)};
}

absl::StatusOr<Workload> WorkloadNamed(const std::string& name, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint64_t pool_mib, arguments.Number("--pool-mib", 1, kLargestPoolMib));
  return Workload::Named(name, pool_mib);
}

absl::StatusOr<Measurement> Measure(harness::Plan plan) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::UnavailableError("cannot read /proc/self/exe: " + error.message());
  plan.programs = {.daemon = self.parent_path() / "npulinkd", .helper = {self, kHelperCommand}};

  const bool terminal = isatty(STDERR_FILENO) != 0;
  if (terminal) {
    ShowLine("Starting, and filling the pools...");
    plan.on_progress = ShowBar;
  }
  absl::StatusOr<Measurement> measurement = harness::Measure(plan);
  if (terminal) ShowLine("");
  if (measurement.ok()) return measurement;
  return absl::AbortedError(measurement.status().message());
}

absl::Status PrintMeasurement(const Arguments& arguments, const ScenarioNames& names,
                              const Workload& workload, const Measurement& measurement) {
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) { WriteReport(names, workload, measurement, json); });
  } else {
    std::cout << Report(names, workload, measurement);
  }
  return measurement.verdict;
}

}  // namespace npulink::cli
