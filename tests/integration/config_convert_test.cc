// `config init` and `config rank-table`.

#include <array>

#include "tests/integration/config_cli.h"

namespace npulink::test {
namespace {

constexpr const char* kRankTable = R"({
  "status": "completed", "version": "1.2", "server_count": "2",
  "server_list": [
    {"server_id": "a", "host_ip": "192.0.2.1", "device": [
      {"device_id": "2", "device_ip": "198.51.100.2", "rank_id": "1"},
      {"device_id": "7", "device_ip": "198.51.100.7", "rank_id": "0"}]},
    {"server_id": "192.0.2.9", "device": [
      {"device_id": "0", "device_ip": "2001:db8::9", "rank_id": "2"}]}],
  "super_pod_list": [{"super_pod_id": "0", "server_list": [{"server_id": "a" }]}]})";

std::string AsUtf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST_CASE("init writes a file from flags that passes a strict check and the schema") {
  const TempDir folder;
  const std::string file =
      folder.Write("a.json", Config(0, {"init", "--hosts", "192.0.2.1, [2001:db8::2]:2510",
                                        "--cards", "4", "--planes", "2", "--mesh", "2"})
                                 .out);
  CHECK_THAT(Config(0, {"check", file, "--strict"}).out, Contains("2 nodes, 8 devices, 2 planes"));
  CHECK(ValidateWithSchema({file}).exit_code == 0);
  CHECK(Json(ReadFile(file))["/cluster/0/cluster_nodes/1/port"] == "2510");
  const Json matrix(Config(0, {"show", file, "--json"}).out);
  CHECK(matrix["/routes/0/1"] == "HCCS");
  CHECK(matrix["/routes/0/2"] == "PCIE");
  CHECK(matrix["/routes/0/5"] == "unreachable");
  CHECK(matrix["/routes/0/6"] == "ROCE");
}

TEST_CASE("init refuses flags that make no valid file") {
  CHECK_THAT(Config(2, {"init", "--hosts", "gpu_1"}).err, Contains("IP addresses"));
  CHECK_THAT(Config(2, {"init", "--hosts", "gpu1:0"}).err, Contains("IP addresses"));
  CHECK_THAT(Config(2, {"init", "--hosts", "gpu1,GPU1:2509"}).err, Contains("twice"));
  CHECK_THAT(Config(2, {"init", "--protocol", "udp"}).err, Contains("rdma or tcp"));
  CHECK_THAT(Config(2, {"init", "--hosts", "192.0.2.1,192.0.2.1:2509"}).err, Contains("twice"));
  CHECK_THAT(Config(2, {"init", "--cards", "2", "--planes", "3"}).err, Contains("0 to 2"));
  CHECK_THAT(Config(2, {"init", "--cards", "0"}).err, Contains("--cards"));
  CHECK_THAT(Config(2, {"init", "--hccn", "a", "--rank-table", "b"}).err, Contains("not both"));
  CHECK_THAT(Config(2, {"init", "--hccn", "a,b"}).err, Contains("one for each"));
}

TEST_CASE("init takes a rank table's devices in rank order") {
  const TempDir folder;
  const std::string text = Config(0, {"init", "--rank-table", folder.Write("t", kRankTable)}).out;
  const Json json(text);
  CHECK(json["/cluster"] == "array of 1");
  CHECK(json["/cluster/0/cluster_nodes/0/item_list/0/device_id"] == "7");
  CHECK(json["/cluster/0/cluster_nodes/0/item_list/1/ipaddr"] == "198.51.100.2");
  CHECK(json["/cluster/0/cluster_nodes/1/ipaddr"] == "192.0.2.9");
  CHECK(json["/node_def/0/item_topology"] == "absent");
  CHECK_THAT(Config(0, {"check", folder.Write("a", text), "--strict"}).out, Contains("0 planes"));

  const std::string loose = Edited(Edited(kRankTable, "\"2\"", "2"), "\"rank_id\"", "Rank_ID");
  CHECK(Config(0, {"init", "--rank-table", folder.Write("t", AsUtf16(loose))}).out == text);
}

TEST_CASE("init takes vllm-ascend's lists of prefill and decode devices") {
  const TempDir folder;
  const std::string table = R"({"version": "1.2", "server_count": "2", "status": "completed",
    "prefill_device_list": [
      {"server_id": "192.0.2.1", "device_id": "3", "device_ip": "198.51.100.3", "cluster_id": "1"}],
    "decode_device_list": [
      {"server_id": "192.0.2.2", "device_id": "0", "device_ip": "198.51.100.8", "cluster_id": "2"},
      {"server_id": "192.0.2.1", "device_id": "4", "device_ip": "198.51.100.4", "cluster_id": "3",
       "super_pod_id": "0", "super_device_id": "4"}]})";
  const Finished made = Config(0, {"init", "--rank-table", folder.Write("t", table)});
  CHECK(made.err.empty());
  const Json json(made.out);
  CHECK(json["/cluster/0/cluster_nodes"] == "array of 2");
  CHECK(json["/cluster/0/cluster_nodes/0/item_list/1/ipaddr"] == "198.51.100.4");
  CHECK(json["/cluster/0/cluster_nodes/1/ipaddr"] == "192.0.2.2");
  CHECK(Config(0, {"init", "--rank-table", folder.Write("t", AsUtf16(table))}).out == made.out);
  const std::string twice = Edited(table, R"("device_id": "4")", R"("device_id": "3")");
  CHECK_THAT(Config(2, {"init", "--rank-table", folder.Write("t", twice)}).err,
             Contains("used twice"));
}

TEST_CASE("init refuses a contradictory rank table") {
  const TempDir folder;
  for (const auto& [from, to, cause] : std::vector<std::array<std::string, 3>>{
           {"1.2", "2.0", ":2:37: error: version"},
           {"completed", "initializing", "only a completed"},
           {R"(count": "2")", R"(count": "3")", "server_list has 2"},
           {R"(rank_id": "2")", R"(rank_id": "1")", "rank_id 1 is used twice"},
           {R"(rank_id": "2")", R"(rank_id": "3")", "rank_id 2 is missing"},
           {R"(device_id": "7")", R"(device_id": "2")", "device_id 2 is used twice"},
           {"192.0.2.9", "a", "\"a\" is used twice"},
           {"192.0.2.9", "192.0.2.1", "its own host_ip"},
           {"\"a\" }", "\"b\"}", "no server has"}}) {
    const std::string file = folder.Write("t", Edited(kRankTable, from, to));
    CHECK_THAT(Config(2, {"init", "--rank-table", file}).err, Contains(cause));
  }
}

TEST_CASE("init takes the cards from hccn.conf, however it was saved") {
  const TempDir folder;
  const std::string conf =
      "# cards\nIPv6address_4=2001:db8::4\naddress_4=198.51.100.4\nnetmask_4=255.255.255.0\n\n"
      "address_4=198.51.100.99\naddress_5=198.51.100\nIPv6address_10=2001:db8::10\n";
  const Finished clean = Config(0, {"init", "--hccn", folder.Write("h", conf)});
  CHECK_THAT(clean.err, Contains("h:6:1: warning: address_4: repeats the key of line 3") &&
                            Contains("h:7:11: warning: address_5"));
  const Json json(clean.out);
  const std::string items = "/cluster/0/cluster_nodes/0/item_list";
  CHECK(json[items] == "array of 2");
  CHECK(json[items + "/0/ipaddr"] == "198.51.100.4");
  CHECK(json[items + "/1/device_id"] == "10");
  CHECK(json[items + "/1/ipaddr"] == "2001:db8::10");
  for (const std::string& saved :
       {AsUtf16(conf), "\xef\xbb\xbf" + conf, Edited(conf, "\n", "\r\n"), Edited(conf, "\n", "\r"),
        Edited(conf, "=", " = "), Edited(conf, "address", "ADDRESS"),
        Edited(conf, "\n", " # note\n")}) {
    CHECK(Config(0, {"init", "--hccn", folder.Write("h", saved)}).out == clean.out);
  }
  CHECK_THAT(Config(2, {"init", "--hccn", folder.Write("h", "")}).err, Contains("0 cards"));
}

TEST_CASE("A rank table comes back from the file that init makes of it") {
  const TempDir folder;
  const std::string example = ExampleConfig("2x8_four_planes");
  const std::string table = Config(0, {"rank-table", example}).out;
  const Json json(table);
  CHECK(json["/version"] == "1.0");
  CHECK(json["/server_count"] == "2");
  CHECK(json["/server_list/1/server_id"] == "node_1");
  CHECK(json["/server_list/1/host_ip"] == "192.0.2.2");
  CHECK(json["/server_list/1/device/7/rank_id"] == "15");
  CHECK(json["/super_pod_list"] == "absent");
  const std::string made = Config(0, {"init", "--rank-table", folder.Write("t", table)}).out;
  CHECK(Config(0, {"rank-table", folder.Write("a", made)}).out == table);

  const Json pods(Config(0, {"rank-table", example, "--table-version", "1.2"}).out);
  CHECK(pods["/super_pod_list/0/server_list/1/server_id"] == "node_1");
  CHECK(pods["/server_list/0/device/0/super_device_id"] == "absent");
}

TEST_CASE("rank-table needs the cards' addresses only between servers") {
  const TempDir folder;
  Config(0, {"rank-table", folder.Write("a", Config(0, {"init"}).out)});
  const std::string two =
      Config(0, {"init", "--hosts", "192.0.2.1,192.0.2.2", "--planes", "1"}).out;
  CHECK_THAT(Config(2, {"rank-table", folder.Write("a", two)}).err,
             Contains("device 0:0 has no ipaddr") && Contains("and 8 more"));
  Config(2, {"rank-table", folder.Path("a"), "--table-version", "1.2"});
  Config(0,
         {"rank-table", folder.Write("a", Edited(two, "RDMA", "TCP")), "--table-version", "1.2"});
}

}  // namespace
}  // namespace npulink::test
