#include "config/route.h"

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"
#include "tests/unit/config/sample.h"

namespace npulink::config {
namespace {

// Nodes 0 and 1 have meshes {0..3} and {4..7} and four planes. Node 2 is in another cluster.
Description TwoServers(const Edits& edits = {}) {
  const auto node = [](int id) {
    std::string text = absl::StrCat("{node_id: ", id, ", node_type: 'T", id,
                                    "', ipaddr: 'x', port: 1, item_list: [");
    for (int item = 0; item < 8; ++item) {
      absl::StrAppend(&text, "{item_id: ", item, ", device_id: ", 7 - item, "},");
    }
    return text + "]},";
  };
  return Loaded(Edited(absl::StrCat("{cluster: [{cluster_nodes: [", node(0), node(1), R"(],
      nodes_topology: {protocol: 'RDMA:100Gb', topos: [
        {plane_id: 0, devices: [0, 4]}, {plane_id: 1, devices: [1, 5]},
        {plane_id: 2, devices: [2, 6]}, {plane_id: 3, devices: [3, 7]}]}},
      {cluster_nodes: [)",
                                    node(2), R"(]}],
    node_def: [{node_type: 'T0', support_links: '[HCCS,PCIE,ROCE]', item_topology: [
      {links_mode: 'PCIE:64Gb', links: [[0,1],[0,7]]},
      {links_mode: 'HCCS:128Gb', links: [[0,1],[0,2],[0,3],[1,2],[1,3],[2,3],
                                         [4,5],[4,6],[4,7],[5,6],[5,7],[6,7]]}]},
      {node_type: 'T1'}, {node_type: 'T2'}]})"),
                       edits));
}

RouteReport Explained(const Description& description, std::pair<int, int> from,
                      std::pair<int, int> to) {
  return ExplainRoute(description, {*description.FindNode(from.first), from.second},
                      {*description.FindNode(to.first), to.second});
}

TEST_CASE("The route is the first rule that fits") {
  struct Case {
    Edits edits;
    std::pair<int, int> from;
    std::pair<int, int> to;
    std::string route;
    std::optional<uint64_t> gigabits;
  };
  const Edits tcp = {{"RDMA", "TCP"}};
  const Edits no_pcie = {{"HCCS,PCIE,", "HCCS,"}};
  const std::vector<Case> cases = {{{}, {0, 2}, {0, 2}, "local"},
                                   {{}, {0, 1}, {0, 3}, "HCCS", 128},
                                   {{}, {0, 1}, {0, 0}, "HCCS", 128},
                                   {{}, {0, 1}, {0, 5}, "PCIE"},
                                   {{}, {1, 1}, {1, 3}, "PCIE"},
                                   {{}, {0, 1}, {1, 1}, "ROCE", 100},
                                   {{}, {0, 1}, {1, 5}, "ROCE", 100},
                                   {{}, {0, 1}, {1, 2}, "unreachable"},
                                   {{}, {0, 1}, {2, 1}, "unreachable"},
                                   {tcp, {0, 1}, {1, 5}, "TCP", 100},
                                   {tcp, {0, 1}, {1, 2}, "unreachable"},
                                   {{{"nodes_topology", "x"}}, {0, 1}, {1, 2}, "ROCE"},
                                   {no_pcie, {0, 1}, {0, 5}, "ROCE", 100},
                                   {no_pcie, {0, 1}, {0, 6}, "unreachable"},
                                   {no_pcie, {0, 0}, {0, 7}, "PCIE", 64},
                                   {{{",ROCE]", "]"}}, {1, 1}, {0, 1}, "TCP"},
                                   {{{"[2, 6]", "[2, 6, 1]"}}, {0, 1}, {1, 2}, "ROCE", 100},
                                   {{{"[2, 6]", "[2, 6, 1]"}}, {0, 5}, {1, 2}, "unreachable"},
                                   {{{"[2, 6]", "[6]"}}, {0, 2}, {1, 2}, "unreachable"}};
  for (const Case& expected : cases) {
    const RouteReport report = Explained(TwoServers(expected.edits), expected.from, expected.to);
    INFO("case " << &expected - cases.data() << ": " << report.reason);
    CHECK(RouteName(report.route) == expected.route);
    CHECK(report.bits_per_second.value_or(0) == expected.gigabits.value_or(0) * 1'000'000'000);
  }
}

TEST_CASE("An unreachable route names the planes, and devices that would work") {
  CHECK(Explained(TwoServers(), {0, 1}, {1, 2}).reason ==
        "they share no plane: 0:1 is in plane 1, and 1:2 is in plane 2; use 0:2 in place of 0:1, "
        "or 1:1 in place of 1:2");
  CHECK(Explained(TwoServers({{"[2, 6]", "[6, 1]"}}), {0, 1}, {1, 2}).reason ==
        "they share no plane: 0:1 is in plane 1 and plane 2, and 1:2 is in no plane; use 1:1 in "
        "place of 1:2");
  CHECK_THAT(Explained(TwoServers({{"[2, 6]", "[]"}}), {0, 2}, {1, 6}).reason,
             Catch::Contains("list both in one plane"));
  CHECK_THAT(Explained(TwoServers(), {0, 1}, {2, 1}).reason, Catch::Contains("different clusters"));
}

}  // namespace
}  // namespace npulink::config
