// Keys, fields, the grammars of values, and references.

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"
#include "tests/unit/config/sample.h"

namespace npulink::config {
namespace {

std::string With(const std::string& from, const std::string& to) { return Sample({{from, to}}); }

TEST_CASE("The model holds what the file says") {
  const Description description = LoadedQuietly(Sample());
  REQUIRE(description.nodes.size() == 2);
  const Node& node = *description.FindNode(0);
  CHECK(node.control()->ToString() == "192.0.2.1:2509");
  CHECK(node.is_local);
  CHECK(node.data_ports == std::vector<PortRange>{{20000, 20009}});
  CHECK(node.memory == 64);
  CHECK(node.DeployResPath() == "/srv");
  CHECK(node.FindItem(1)->device_id == 5);
  CHECK(node.FindItem(1)->address.ip == IpAddress::Parse("198.51.100.2"));
  CHECK(description.clusters ==
        std::vector<Cluster>{{{Medium::kRoce, 200'000'000'000}, {{3, {0}}, {7, {1}}}}});
  CHECK(description.TypeOf(node) ==
        NodeType{.name = "Server",
                 .resource = Resource::kX86,
                 .host_to_device = Rate{Medium::kPcie, 100'000'000'000},
                 .links = {{{Medium::kHccs, 128'000'000'000}, {{0, 1}}}},
                 .item_type = 0});
  CHECK(description.ItemTypeOf(node) ==
        ItemType{
            .name = "Card", .memory_bytes = 64ULL << 30, .core_kind = "DAVINCI_V100", .cores = 32});

  const Node& plain = *description.FindNode(2);
  CHECK(description.FindNode(1) == nullptr);
  CHECK(plain.FindItem(0) == nullptr);
  CHECK(plain.data_ports == std::vector<PortRange>{{16666, 32767}});
  CHECK_THAT(plain.DeployResPath(),
             Catch::EndsWith(geteuid() == 0 ? "/root/runtime/deploy_res" : "/runtime/deploy_res"));
}

TEST_CASE("Other ways to say the same give the same model") {
  const std::vector<std::pair<Edits, std::string>> cases = {
      {{{"\"protocol\"", "\"protocol \""}}, "is read as \"protocol\""},
      {{{"node_id", "Node_ID"}}, "is read as \"node_id\""},
      {{{"nodes_topology", "Nodes_Topoloy"}}, "is read as \"nodes_topology\""},
      {{{"data_panel", "data_plane"}}, "is read as \"data_panel\""},
      {{{"2509", R"(2509, "prot": {"a": [1]})"}}, "did you mean \"port\"?"},
      {{{"7}", R"(7, "plane_id": 3})"}}, "item_list[0].plane_id: unknown key"},
      {{{"2509", R"(2509, "PORT": "2509")"}}, "equal values"},
      {{{"2509", R"(null, "port": 2509)"}}, "null is skipped"},
      {{{"2509", R"(" 2509 ")"}}, "integer 2509"},
      {{{"2509", "2509.0"}}, "integer 2509"},
      {{{"2510", "2.51e3"}}, "integer 2510"},
      {{{"true", "1"}, {"2510", R"(2510, "is_local": 0)"}}, "read as false"},
      {{{"true", R"("TRUE")"}}, "read as true"},
      {{{R"([{"item_id": 1, "device_id": 7}])", R"({"item_id": 1, "device_id": 7})"}}, "of one"},
      {{{R"({"node_id": 2)", R"({"node": {"node_id": 2)"}, {"7}]}", "7}]}}"}}, "\"node\""},
      {{{"]}}],", "]},"}, {"]\n}", "]}]}"}}, "belongs at the top level"},
      {{{"[0]", "[[0], []]"}}, "flattened"},
      {{{"star", "2D-torus"}}, "treated as star"},
      {{{R"("type": "star",)", ""}}, "\"type\" is missing"},
      {{{"\"Server\"", "\"SERVER\""}, {"\"Card\"", "\"card\""}}, "is read as \"Card\""},
      {{{"\"Card\"", "\"Other\""}}, "using the only one"},
      {{{"\"Server\"", "\"A\""}, {"\"Server\"", "\"B\""}}, "using the only one"},
      {{{R"("item_type": "Card")", R"("item": [{"item_type": "Card"}, {"item_type": "B"}])"}},
       "first entry"},
      {{{"[HCCS,", "[NVLINK,HCCS,"}}, "\"NVLINK\" is not"},
      {{{R"("support_links": "[HCCS,PCIE,ROCE]",)", ""}}, "using [HCCS,PCIE,ROCE]"},
      {{{R"("resource_type": "Ascend",)", ""}}, "using Ascend"},
      {{{"[NUMA]", "shared"}}, "NUMA or UMA"},
      {{{"20000~", "20000-"}}, "read as 20000~20009"},
      {{{"20000~", "20000～"}}, "read as 20000~20009"},
      {{{"[[0,1]]", "[1,0]"}}, "one pair"},
      {{{"[0,1]", R"({"item_id": 0, "pair_item_id": 1, "note": 1})"}}, "read as [0,1]"},
      {{{"[0,1]", "[0,1],[1,0]"}}, "repeated"},
      {{{"[0,1]", "[0,1],[1,1]"}}, "to itself"},
      {{{"[[0,1]]}", R"([[0,1]]}, {"links_mode": "UB", "links": [[0,1]]})"}}, "links are skipped"},
      {{{"32]\"}",
         R"(32]"}, {"item_type": "Card", "memory": "hbm:64GiB", "aic_type": "DAVINCI_V100:32"})"}},
       "alike"}};
  const Description clean = Loaded(Sample());
  for (const auto& [edits, words] : cases) CHECK(LoadedWithWarning(Sample(edits), words) == clean);

  const Edits quiet = {{"2510", R"(2510, "memory": null, "data_panel": {"avail_ports": []})"},
                       {"7}", R"(7, "ipaddr": " "})"},
                       {"\"Server\"", "\" Server\u3000\""},
                       {"star", "STAR"},
                       {"RDMA:200Gb", "roce : 25 GB/s"},
                       {"PCIE:100Gb", "PCIe: 0.1 Tbps"},
                       {"HCCS:128Gb", "hccs_sw:128000mb"},
                       {"HCCS:128Gb", "SIO:128Gb"},
                       {"X86", "x86_64"},
                       {"[HCCS,PCIE,ROCE]", " [ rdma , pcie,Hccs ] "},
                       {R"("[HCCS,PCIE,ROCE]")", R"(["HCCS", "PCIE", "ROCE"])"},
                       {"[NUMA]", "numa"},
                       {"[HBM:64GB]", "DDR: 65536 MiB"},
                       {"[HBM:64GB]", "[HBM:0.0625tb]"},
                       {R"("20000~20009")", R"([20009, "20005 ~ 20008", "20000~20006,20001"])"}};
  for (const auto& [from, to] : quiet) CHECK(LoadedQuietly(With(from, to)) == clean);
}

TEST_CASE("A wrong value is refused where it stands") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"2509", "^0", "port: 0 is outside 1..65535"},
      {"2509", "^2509.5", "port"},
      {"2509", "^true", "port"},
      {"2509", R"(2509, "host_nic_list": [{"ipaddr": "::1"}, {"ipaddr": ^"[::1]"}])", "twice"},
      {"2509", R"(2509, "host_nic_list": [^"192.0.2.9"])", "host_nic_list[0]"},
      {"2509", R"(2509, "host_nic_list": [^{"ipaddr": ""}])", "is empty"},
      {"2509", R"(^"")", "port"},
      {"2509", "^[2509]", "port"},
      {"2509", R"(2509, "Port ": ^2600)", "\"port\" is given twice"},
      {"2509", R"(2509, "note": 1, "NOTE": ^2)", "given twice"},
      {"2509", R"(2509, "data_plane": {"avail_ports": "20000~20009"}, "data_panel": ^{})", "twice"},
      {"\"node_id\": 2", "\"node_id\": ^-1", "node_id: -1 is outside 0..2147483647"},
      {"\"node_id\": 2", "\"node_id\": ^2147483648", "node_id"},
      {"64,", "^18446744073709551616,", "memory"},
      {"true", "^2", "is_local"},
      {"true", R"(^"yes")", "is_local"},
      {"\"Server\"", "^800", "node_type"},
      {"\"192.0.2.1\"", "^192", "ipaddr"},
      {R"({"avail_ports": "20000~20009"})", "^[]", "data_panel"},
      {R"({"item_id": 1, "device_id": 7})", "^1", "item_list[0]"},
      {"\"RDMA", "^\"UDP", "protocol"},
      {"\"RDMA", "^\"HCCS", "protocol"},
      {"[0]", "^0", "devices"},
      {"[0]", "[0, ^null]", "devices[1]"},
      {"\"Ascend", "^\"GPU", "resource_type"},
      {"\"[HBM:64GB]\"", "^64", "memory"},
      {"\"[NUMA]\"", "[^1]", "inter_item_memory_access_mode"},
      {"[0,1]", "^[0,1,2]", "links[0]"},
      {"[0,1]", "^[0]", "links[0]"},
      {"[0,1]", "[0,^\"x\"]", "links[0][1]"},
      {"[0,1]", R"(^{"item_id": 0})", "pair_item_id"},
      {"32]\"", R"(32]", "device_list": [^{}])", "device_id"},
      // Clashes.
      {"\"node_id\": 2", "\"node_id\": ^0", "node_id 0 is used twice"},
      {R"(2.2", "port": 2510)", R"(2.1", "port": ^2509)", "same ipaddr and port"},
      {"\"item_id\": 1", "\"item_id\": ^0", "item_id 0 is used twice"},
      {"\"device_id\": 5", "\"device_id\": ^4", "device_id 4 is used twice"},
      {"\"plane_id\": 7", "\"plane_id\": ^3", "plane_id 3 is used twice"},
      {"2510", R"(2510, "is_local": ^true)", "is_local"},
      {"[[0,1]]}]}", R"([[0,1]]}]}, {"node_type": ^"Server"})", "differ"},
      {"32]\"}", R"(32]"}, {"item_type": ^"Card"})", "differ"},
      {":\"Server\"", ":^\"Sever\"", "has no node_def; did you mean \"Server\"?"},
      {"[[0,1]]}]}", R"([[0,1]]}]}, {"node_type": "B", "item_type": ^"C"})", "has no item_def"}};
  for (const auto& [from, to, words] : cases) CheckRefused(With(from, to), words);

  for (const char* ports : {R"("5~4")", R"("0~9")", R"("2000~65536")", R"("any")", R"("2000~")",
                            R"("1~2~3")", R"("-2000")", R"("99999999999999999999")", "0", "true"}) {
    CheckRefused(With(R"("20000~20009")", absl::StrCat("^", ports)), "avail_ports");
  }
  CheckRefused(Sample({{"[[0,1]]}]}", R"([[0,1]]}]}, {"node_type": "SERVER"})"},
                       {"\"Server\"", "^\"server\""}}),
               "only in case");
  CheckRefused(Sample({{R"({"node_id": 2)", R"({"node": {"node_id": 2)"},
                       {"7}]}", R"(7}]}, "node": ^{"node_id": 3}})"}}),
               "given twice");
}

TEST_CASE("A missing key is refused at the object that lacks it") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"{", "\"cluster\"", "cluster"},
      {"{\n  \"cluster_nodes", "\"cluster_nodes\"", "cluster_nodes"},
      {"{\"node_id", "\"node_id\"", "node_id"},
      {"{\"node_id", "\"node_type\"", "node_type"},
      {"{\"node_id", "\"ipaddr\"", "ipaddr"},
      {"{\"node_id", "\"port\"", "port"},
      {"{\"node_id", "\"item_list\"", "item_list"},
      {"{\"item_id", "\"item_id\"", "item_id"},
      {"{\"item_id", "\"device_id\"", "device_id"},
      {"{\"plane_id", "\"plane_id\"", "plane_id"},
      {"{\"plane_id", "\"devices\"", "devices"},
      {"{\"links_mode", "\"links_mode\"", "links_mode"},
      {"{\"links_mode", "\"links\"", "links"},
      {"{\"node_type", "\"node_type\" ", "node_type"},
      {"{\"item_type", "\"item_type\" ", "item_type"}};
  for (const auto& [object, key, name] : cases) {
    CheckRefused(Sample({{object, "^" + object}, {key, "\"x\""}}), '"' + name + "\" is missing");
  }
  CheckRefused(Sample({{"{\"node_id", "^{\"node_id"}, {"2509", "null"}}), "\"port\" is missing");
  CheckRefused(Sample({{"{\"node_id", "^{\"node_id"}, {"192.0.2.1", ""}}), "\"ipaddr\" is empty");
  CheckRefused(R"({"cluster": ^[]})", "cluster: the array is empty");
  CheckRefused(R"({"cluster": [{"cluster_nodes": ^[]}]})", "cluster_nodes: the array is empty");
}

TEST_CASE("A definition without a name is reported without the references to it") {
  CheckRefused(With(R"({"node_type" : "Server")",
                    R"({"node_type": "A"}, {"node_type": "B"}, {"node_type": ^1)"),
               "node_def[2]");
}

TEST_CASE("What only describes the hardware may be unreadable or absent") {
  const auto card = [](const Description& read) { return read.item_types.at(0); };
  CHECK(!card(LoadedWithWarning(With("64GB", "lots"), "unknown")).memory_bytes);
  CHECK(!card(LoadedWithWarning(With("64GB", "99999999999TB"), "unknown")).memory_bytes);
  CHECK(card(LoadedWithWarning(With(":32", ":many"), "unknown")).cores == 0);
  CHECK(!LoadedWithWarning(With("PCIE:100Gb", "fast"), "unknown").node_types[0].host_to_device);
  CHECK(LoadedWithWarning(With("200Gb", "200"), "unknown").clusters[0].protocol ==
        Rate{Medium::kRoce});
  CHECK(LoadedQuietly(With("[NUMA]", "UMA")).node_types[0].uniform_memory_access);
  CHECK(LoadedQuietly(With("X86", "ARM")).node_types[0].resource == Resource::kAarch);
  CHECK(LoadedQuietly(With("64,", "18446744073709551615,")).nodes[0].memory == UINT64_MAX);

  const ItemType dies = card(LoadedQuietly(
      With("32]\"",
           R"(32]", "links_mode": "SIO", "device_list": [{"device_id": 0}, {"device_id": 1}])")));
  CHECK(dies.dies == std::vector{0, 1});
  CHECK(dies.die_link == Rate{Medium::kHccs});

  const Description bare =
      LoadedWithWarning(Sample({{"node_def", "a"}, {"item_def", "b"}}), "\"node_def\" is missing");
  CHECK(bare.TypeOf(bare.nodes[0]) == NodeType{});
  CHECK(bare.ItemTypeOf(bare.nodes[0]) == ItemType{});
  CHECK(LoadedWithWarning(With("topos", "x"), "no planes").clusters[0].planes.empty());
}

TEST_CASE("What is odd but harmless draws a warning") {
  LoadedWithWarning(With("[0]", "[0, 9]"), "no node of this cluster has item 9");
  LoadedWithWarning(With("[0,1]", "[0,9]"), "no node of this type has item 9");
  LoadedWithWarning(With("[0]", "[]"), "item 0 is in no plane");
  LoadedWithWarning(With("100.2", "100.1"), "used twice");
  LoadedWithWarning(With("20000~", "80~"), "below 1024");
  CHECK(LoadedWithWarning(With("2509", R"(2509, "auth_lib_path": "/a.so")"), "never loads")
            .nodes[0]
            .auth_lib_path == "/a.so");
  const Description old = LoadedWithWarning(
      Sample({{", \"device_id\": 4", ""}, {", \"device_id\": 5", ""}, {", \"device_id\": 7", ""}}),
      "using each item_id");
  CHECK(old.nodes[1].items[0].device_id == 1);
  // Placeholders are not addresses, so they do not clash.
  Loaded(Sample({{"192.0.2.1", "x.x.x.x"}, {"192.0.2.2", "x.x.x.x"}, {"2510", "2509"}}));
}

TEST_CASE("An address may be a segment or a placeholder") {
  const auto read = [](const std::string& text) {
    return LoadedQuietly(With("198.51.100.1", text)).nodes[0].items[0].address;
  };
  for (const char* host : {"198.51.100.8/24", "198.51.100.8/255.255.255.0", "198.51.100.8/32"}) {
    CHECK(read(host).ip == IpAddress::Parse("198.51.100.8"));
  }
  for (const char* host :
       {"2001:DB8::8", "[ 2001:db8::8 ]", "[2001:db8::8]/64", "2001:db8::8/128"}) {
    CHECK(read(host).ip == IpAddress::Parse("2001:db8::8"));
  }
  for (const char* segment : {"198.51.100.8/29", "198.51.100.0 / 255.255.255.0", "2001:db8::/64"}) {
    CHECK(read(segment) == Address{.text = segment});
  }
  for (const char* name : {"node0", "Prefill-1.example", "prefill-1.example."}) {
    CHECK(LoadedQuietly(With("192.0.2.1", name)).nodes[0].address == Address{.text = name});
  }
  LoadedWithWarning(With("198.51.100.1", "card0"), "not an IP address");
  for (const char* other :
       {"xx.xx.xx.xx", "7.126.556.14", "host_ip", "192.0.2.1/33", "192.0.2.1/255.0.255.0"}) {
    const Node node = LoadedWithWarning(With("192.0.2.1", other), "not an IP address").nodes[0];
    CHECK(node.address == Address{.text = other});
    CHECK(node.address.position.line == 4);
    CHECK(!node.control());
  }
}

TEST_CASE("The local node is the first that fits") {
  const auto chosen = [](const Edits& edits, std::optional<int> given = std::nullopt) {
    const Description description = Loaded(Sample(edits));
    const absl::StatusOr<const Node*> node = description.ChooseLocalNode(given);
    return node.ok() ? absl::StrCat((*node)->node_id) : std::string(node.status().message());
  };
  CHECK(chosen({}, 2) == "2");
  CHECK_THAT(chosen({}, 1), Catch::Contains("no node 1"));
  CHECK(chosen({{"192.0.2.2", "127.0.0.2"}}) == "0");
  CHECK(chosen({{"true", "false"}, {"192.0.2.1", "x"}, {"192.0.2.2", "127.0.0.2"}}) == "2");
  CHECK_THAT(chosen({{"true", "false"}, {"192.0.2.1", "x"}, {"192.0.2.2", "y"}}),
             Catch::Contains("no node has"));
  CHECK_THAT(chosen({{"true", "false"}, {"192.0.2.1", "127.0.0.1"}, {"192.0.2.2", "127.0.0.2"}}),
             Catch::Contains("2 (127.0.0.2:2510) with --node-id"));
  const Description alone = Loaded(
      "{cluster: {cluster_nodes: {node_id: 5, node_type: 'a', ipaddr: 'x', port: 1, item_list: "
      "[]}}}");
  CHECK(test::Unwrap(alone.ChooseLocalNode(std::nullopt))->node_id == 5);
}

TEST_CASE("Formatting gives one spelling, and keeps unknown keys") {
  CHECK(FormatDescription(R"({z: [1.50, None], Cluster: {cluster_nodes: {rack: ' r1 ', node: {
      item_list: [], PORT: "80", memory: null, data_plane: {avail_ports: '3001-3002,3000'},
      is_local: 1, ipaddr: '[2001:DB8::1]', node_type: ' a ', node_id: 1.0}},
      node_def: {support_links: ['rdma', 'ub'], h2d_bw: 'PCIe: 1 gbps', node_type: 'a'}}})",
                          "a.json")
            .value.value() == R"({
  "cluster": [
    {
      "cluster_nodes": [
        {
          "node_id": 1,
          "node_type": "a",
          "ipaddr": "2001:db8::1",
          "port": 80,
          "is_local": true,
          "data_panel": {
            "avail_ports": ["3000~3002"]
          },
          "item_list": [],
          "rack": " r1 "
        }
      ]
    }
  ],
  "node_def": [
    {
      "node_type": "a",
      "support_links": "[ROCE,UB]",
      "h2d_bw": "PCIE:1Gb"
    }
  ],
  "z": [
    1.50,
    null
  ]
}
)");
  CHECK(!FormatDescription(With("2509", "0"), "a.json").value);
}

}  // namespace
}  // namespace npulink::config
