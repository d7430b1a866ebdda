// The settings file, through npulinkd --check and through a daemon that runs on it.

#include <unistd.h>

#include "tests/integration/other_user.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

Finished CheckSettings(const std::string& contents) {
  const TempDir folder;
  return Run({ProgramPath("npulinkd"), "--check", "--settings", folder.Write("s.json", contents)});
}

TEST_CASE("Valid settings pass the check") {
  const Finished finished = CheckSettings(GENERATE(
      as<std::string>(), "{}", "\xef\xbb\xbf{\"strict_roce\": false, \"socket\": null}\r\n",
      R"({"io_threads": 2.0, "strict_roce": true, "product": "a3", /* why */ "roce_tc": "96"})",
      R"({"trusted_networks": [" 10.1.2.3/8", "fd00::/8", "192.0.2.7"]})",
      R"({"trusted_networks": "10.0.0.0/8, ::1"})", R"({"trusted_networks": []})",
      R"({"quotas": {"memory": "1.5 GiB", "streams": "Unlimited", "channels": 0}})",
      R"({"tenants": {"a": {"users": ["root", 0, "no-such-user"]}, "b": {"users": []}}})"));
  INFO(finished);
  CHECK(finished.exit_code == 0);
}

TEST_CASE("Bad settings are refused with their place and cause") {
  const auto [contents, expected] = GENERATE(table<std::string, std::string>({
      {"", "s.json"},
      {"[]", "expected an object"},
      {"{\n  \"io_thread\": 2}",
       R"(s.json:2:3: io_thread: unknown key; did you mean "io_threads")"},
      {R"({"strict-roce": true})", R"(did you mean "strict_roce")"},
      {R"({"help": true})", "unknown key; the keys are"},
      {R"({"io_threads": 0})", "expected a number from 1 to 256, not 0"},
      {R"({"io_threads": 1, "io_threads": 2})", "given twice"},
      {R"({"strict_roce": "perhaps"})", "true or false"},
      {R"({"socket": "a\u0000b"})", "expected a path"},
      {R"({"driver": "cuda"})", "cuda"},
      {R"({"trusted_networks": ["10.0.0.0/33"]})", "expected numeric networks such as"},
      {R"({"trusted_networks": ["10.0.0.0/8", ["::1"]]})", "trusted_networks[1]: expected"},
      {R"({"cluster_key": "missing.key"})", "/missing.key (No such file"},
      {R"({"cluster_key": "a", "tls_dir": "b"})", "not both"},
      {R"({"config": "missing.json"})", "/missing.json: cannot read"},
      {R"({"quotas": {"memory": "lots"}})", "quotas.memory: expected bytes"},
      {R"({"quotas": {"streams": -1}})", "quotas.streams: -1 is outside"},
      {R"({"quotas": {"chanels": 1}})", R"(did you mean "channels")"},
      {R"({"tenants": {"1000": {"users": []}}})", "a tenant's name is a letter"},
      {R"({"tenants": {"a": {"users": "root"}}})", "an array of names and ids"},
      {R"({"tenants": {"a": {"users": ["root"]}, "b": {"users": [0]}}})", "can be in only one"},
  }));
  const Finished finished = CheckSettings(contents);
  INFO(contents << finished);
  CHECK(finished.exit_code == 2);
  CHECK_THAT(finished.err, Contains(expected));
}

TEST_CASE("The file's settings apply, its paths start at its folder, and flags win") {
  const TempDir folder;
  folder.Write("cluster.json", ReadFile(SourcePath("config/examples/one_node.json")));
  const std::string file = folder.Write(
      kSettingsName, absl::StrCat(R"({"product": "a3", "socket": "unused", "config": "cluster.json",
                      "tenants": {"own": {"users": [)",
                                  geteuid(), "]}}}"));
  CHECK(Run({ProgramPath("npulinkd"), "--settings", file, "--check"}).exit_code == 0);

  const ClusterConfig loopback({.nodes = 1});
  const v1::GetStatusResponse status =
      Daemon({"--config", loopback.path(), "--settings", file}).Status();
  CHECK(status.node().product() == "a3");
  CHECK(status.quotas(0).tenant() == "own");
  CHECK(Daemon({"--product", "training", "--settings", file, "--config", loopback.path()})
            .Status()
            .node()
            .product() == "training");
  CHECK(ListFolder(folder.path()) == std::vector<std::string>{"cluster.json", kSettingsName});
}

}  // namespace
}  // namespace npulink::test
