#include "daemon/settings.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "proto/ipc/descriptors.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

using absl::string_view;

constexpr int kMaxThreads = 256;

template <auto kField>
absl::Status Switch(Settings& settings, string_view /*value*/) {
  settings.*kField = true;
  return absl::OkStatus();
}

template <auto kField>
absl::Status Text(Settings& settings, string_view value) {
  settings.*kField = std::string(value);
  return absl::OkStatus();
}

template <auto kField, int kLeast, int kMost>
absl::Status Number(Settings& settings, string_view value) {
  int number = 0;
  if (!absl::SimpleAtoi(value, &number) || number < kLeast || number > kMost) {
    return absl::InvalidArgumentError(absl::StrCat("a number from ", kLeast, " to ", kMost));
  }
  settings.*kField = number;
  return absl::OkStatus();
}

absl::Status SetProduct(Settings& settings, string_view value) {
  ASSIGN_OR_RETURN(settings.product, config::Product::Named(value));
  settings.product_given = true;
  return absl::OkStatus();
}

struct Flag {
  string_view name;
  // Empty if it takes none.
  string_view value;
  string_view help;
  // An error says what the value must be.
  absl::Status (*set)(Settings&, string_view);
};

constexpr auto kFlags = std::to_array<Flag>({
    {"--config", "FILE", "numa_config.json; else $RESOURCE_CONFIG_PATH, else one node",
     Text<&Settings::config>},
    {"--node-id", "N", "which node of that file this is", Number<&Settings::node_id, 0, INT_MAX>},
    {"--socket", "PATH", "else $NPULINK_SOCKET, else /run/npulink/npulink.sock",
     Text<&Settings::socket>},
    {"--product", "NAME", "offer only its vendor calls; else any, or the cards' product",
     SetProduct},
    {"--driver", "NAME", "the device back end: host, the default, or ascend",
     Text<&Settings::driver>},
    {"--strict-roce", "", "where RoCE is configured, fail rather than use TCP",
     Switch<&Settings::strict_roce>},
    {"--roce-tc", "N", "the traffic class of RoCE packets: 0",
     Number<&Settings::roce_traffic_class, 0, 255>},
    {"--roce-sl", "N", "their service level: 0", Number<&Settings::roce_service_level, 0, 7>},
    {"--io-threads", "N", "threads for lanes and rings: a quarter of the cores, 1 to 8",
     Number<&Settings::io_threads, 1, kMaxThreads>},
    {"--copy-threads", "N", "threads for copies within the node: one a core, up to 8",
     Number<&Settings::copy_threads, 1, kMaxThreads>},
    {"--version", "", "print the version", Switch<&Settings::version>},
    {"--help", "", "print this", Switch<&Settings::help>},
});

int UsableCores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

}  // namespace

std::string Settings::Usage() {
  std::string usage = "Usage: npulinkd [FLAG]...\n\n";
  for (const Flag& flag : kFlags) {
    absl::StrAppendFormat(&usage, "  %-18s%s\n", absl::StrCat(flag.name, " ", flag.value),
                          flag.help);
  }
  return usage;
}

absl::StatusOr<Settings> Settings::Parse(int argc, char** argv) {
  Settings settings{.io_threads = std::clamp(UsableCores() / 4, 1, 8),
                    .copy_threads = std::min(UsableCores(), 8)};
  if (const char* path = secure_getenv("RESOURCE_CONFIG_PATH")) settings.config = path;
  for (int next = 1; next < argc;) {
    std::vector<string_view> words = absl::StrSplit(argv[next++], absl::MaxSplits('=', 1));
    const auto* flag = std::ranges::find(kFlags, words[0], &Flag::name);
    if (flag == kFlags.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no flag '", words[0], "'; see npulinkd --help"));
    }
    if (!flag->value.empty() && words.size() == 1 && next < argc) words.emplace_back(argv[next++]);
    words.resize(2);
    if (flag->value.empty() != words[1].empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag->name, " takes ", flag->value.empty() ? "no value" : flag->value));
    }
    if (const absl::Status bad = flag->set(settings, words[1]); !bad.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag->name, " takes ", bad.message(), ", not '", words[1], "'"));
    }
  }
  settings.socket = ipc::ControlSocketPath(settings.socket);
  return settings;
}

}  // namespace npulink::daemon
