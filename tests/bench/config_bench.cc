// How long a large numa_config.json takes to load, beside RapidJSON's bare parse of it, and how
// that grows with its size.
//
// Usage: config_bench [NODES]

#include <rapidjson/document.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "config/reader.h"
#include "tests/bench/measure.h"

namespace npulink::bench {
namespace {

constexpr int kCards = 16;
constexpr int kRounds = 15;

struct Style {
  const char* name;
  // Before each member of an item.
  const char* indent;
  const char* extra_member;
};

constexpr Style kStyles[] = {{"compact", "", ""},
                             {"indented", "\n              ", ""},
                             {"warnings", "\n              ", R"("plane_id":0,)"}};

std::string ClusterFile(int nodes, const Style& style) {
  std::string text;
  // Growing it would leave freed memory that a measurement could use without being charged.
  text.reserve(nodes * size_t{4096} + 4096);
  text += R"({"cluster":[{"cluster_nodes":[)";
  for (int node = 0; node < nodes; ++node) {
    absl::StrAppendFormat(
        &text, R"(%s{"node_id":%d,"node_type":"S","ipaddr":"10.0.%d.%d","port":2509,"item_list":[)",
        node == 0 ? "" : ",", node, node / 256, node % 256);
    for (int card = 0; card < kCards; ++card) {
      absl::StrAppendFormat(
          &text,
          R"(%1$s%2$s{%3$s%2$s"item_id":%4$d,%2$s"device_id":%4$d,%2$s"ipaddr":"10.%5$d.%6$d.%7$d"%2$s})",
          card == 0 ? "" : ",", style.indent, style.extra_member, card, card + 1, node / 256,
          node % 256);
    }
    text += "]}";
  }
  text += R"(],"nodes_topology":{"type":"star","topos":[)";
  for (int card = 0; card < kCards; ++card) {
    absl::StrAppendFormat(&text, R"(%s{"plane_id":%d,"devices":[%d]})", card == 0 ? "" : ",", card,
                          card);
  }
  text += R"(]}}],"node_def":[{"node_type":"S"}],"item_def":[]})";
  return text;
}

struct Cost {
  double seconds = 0;
  double mebibytes = 0;
};

double PeakMebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

// In a new process, as a real load is: with no memory left warm by an earlier round.
template <typename Work>
Cost CostOf(Work work) {
  int result[2];
  Expect(pipe(result) == 0, "pipe failed");
  const pid_t child = fork();
  Expect(child >= 0, "fork failed");
  Cost cost;
  if (child == 0) {
    const double before = PeakMebibytes();
    bool worked = false;
    cost.seconds = Seconds([&] { worked = work(); });
    cost.mebibytes = PeakMebibytes() - before;
    _exit(worked && write(result[1], &cost, sizeof cost) == sizeof cost ? 0 : 1);
  }
  close(result[1]);
  const bool answered = read(result[0], &cost, sizeof cost) == sizeof cost;
  close(result[0]);
  waitpid(child, nullptr, 0);
  Expect(answered, "the file was not read");
  return cost;
}

Cost CostOfLoad(const std::string& text, size_t nodes) {
  return CostOf([&] {
    const auto reading = config::ParseDescription(text, "bench.json");
    return reading.value && reading.value->nodes.size() == nodes;
  });
}

// Load time over bare time, in a process that has done both before.
double WarmRatio(const std::string& text) {
  return MedianOf(kRounds, [&] {
    const double bare = Seconds([&] { rapidjson::Document().Parse(text.c_str()); });
    return Seconds([&] { config::ParseDescription(text, "bench.json"); }) / bare;
  });
}

void MeasureStyle(int nodes, const Style& style) {
  const std::string small = ClusterFile(nodes, style);
  const std::string large = ClusterFile(10 * nodes, style);
  struct Round {
    Cost bare, load, tenfold;
  };
  std::vector<Round> rounds(kRounds);
  for (Round& round : rounds) {
    round = {CostOf([&] { return !rapidjson::Document().Parse(small.c_str()).HasParseError(); }),
             CostOfLoad(small, nodes), CostOfLoad(large, 10 * nodes)};
  }
  const auto median = [&](Cost Round::*which, double Cost::*what) {
    return MedianOf(kRounds, [&, i = 0]() mutable { return rounds[i++].*which.*what; });
  };
  const double bare = median(&Round::bare, &Cost::seconds);
  const double load = median(&Round::load, &Cost::seconds);
  const double memory = median(&Round::load, &Cost::mebibytes);
  absl::PrintF("%-9s %8.2f %8.2f %8.2f %9.1f %8.1f %11.1f %13.1f\n", style.name,
               static_cast<double>(small.size()) / (1 << 20), bare * 1e3, load * 1e3, load / bare,
               memory, median(&Round::tenfold, &Cost::seconds) / load,
               median(&Round::tenfold, &Cost::mebibytes) / memory);
}

}  // namespace
}  // namespace npulink::bench

int main(int argc, char** argv) {
  int nodes = 1024;
  if (argc > 2 || (argc == 2 && !absl::SimpleAtoi(argv[1], &nodes)) || nodes < 1 || nodes > 4096) {
    std::fputs("Usage: config_bench [NODES], with 1 to 4096 nodes\n", stderr);
    return 2;
  }
  try {
    absl::PrintF("%d nodes of %d cards; medians of %d rounds, each in a new process\n", nodes,
                 npulink::bench::kCards, npulink::bench::kRounds);
    std::puts("file      file MiB  bare ms  load ms load/bare load MiB  10x: time  10x: memory");
    for (const auto& style : npulink::bench::kStyles) npulink::bench::MeasureStyle(nodes, style);
    // Last, since it leaves warm memory behind.
    for (const auto& style : npulink::bench::kStyles) {
      absl::PrintF("%-9s load/bare in a warm process: %.1f\n", style.name,
                   npulink::bench::WarmRatio(npulink::bench::ClusterFile(nodes, style)));
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "config_bench: %s\n", error.what());
    return 1;
  }
}
