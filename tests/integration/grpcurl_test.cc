// Runs the grpcurl commands of docs/cli.md, as they are printed there, against a live link.

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "npulink/endpoint.h"
#include "npulink/v1/operator.pb.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

// The one line of the manual that starts with `start` and ends with `end`.
std::string ManualLine(const std::string& start, const std::string& end) {
  const std::string manual = ReadFile(SourcePath("docs/cli.md"));
  std::vector<std::string> found;
  for (const absl::string_view line : absl::StrSplit(manual, '\n')) {
    if (absl::StartsWith(line, start) && absl::EndsWith(line, end)) found.emplace_back(line);
  }
  CAPTURE(start, end);
  REQUIRE(found.size() == 1);
  return found.front();
}

Finished RunFromManual(const std::string& verb, const Environment& environment) {
  return Run({"bash", "-euc", ManualLine("target=", "") + "\n" + ManualLine("grpcurl ", verb)},
             environment);
}

TEST_CASE("grpcurl lists the services, checks health, and makes, shows and ends links") {
  if (Run({"sh", "-c", "command -v grpcurl"}).exit_code != 0) {
    SKIP_TEST("grpcurl is not on PATH; tests/run installs it where micromamba exists");
  }
  const Cluster cluster;
  const std::string name = Cluster::Ip(0) + ":26000";
  const auto prefill = Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[0].socket())),
                                             {.cluster_id = 71, .name = name}));
  const auto decode =
      Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[1].socket())), {.cluster_id = 72}));
  Environment environment = cluster[1].ClientEnvironment();
  environment["from"] = "72";
  environment["to"] = name;
  const auto output_of = [&](const std::string& verb) {
    const Finished finished = RunFromManual(verb, environment);
    INFO(verb << ": " << finished);
    CHECK(finished.exit_code == 0);
    return finished.out;
  };
  CHECK_THAT(output_of(" list"), Contains("npulink.v1.Operator\n") &&
                                     Contains("npulink.v1.Sessions\n") &&
                                     Contains("grpc.health.v1.Health\n"));
  CHECK_THAT(output_of("Health/Check"), Contains(R"("SERVING")"));
  CHECK_THAT(output_of("GetStatus"), Contains(absl::StrCat(R"("pid": )", cluster[1].pid())));

  CHECK_THAT(output_of("Operator/Link"), Contains(R"(": "71")") && Contains(R"("READY")"));
  environment["id"] = absl::StrCat(cluster[1].Links().links(0).id());
  CHECK_THAT(output_of("GetChannel"), Contains(R"("READY")"));
  output_of("Operator/Unlink");
  CHECK(cluster[0].Links().links_size() + cluster[1].Links().links_size() == 0);
  CHECK_THAT(RunFromManual("GetChannel", environment).err, Contains("NotFound"));

  REQUIRE_OK(decode->Link({{.cluster_id = 71, .name = name}}, kPatience).at(0));
  const v1::ListLinksResponse links = cluster[1].Links();
  REQUIRE(links.links_size() == 1);
  environment["id"] = absl::StrCat(links.links(0).id());
  CHECK_THAT(output_of("ListLinks"), Contains(R"("id": ")" + environment["id"] + '"') &&
                                         Contains(R"("READY")") && Contains(name) &&
                                         Contains(R"("tcp")"));

  output_of("ForceUnlink");
  CHECK(cluster[1].Links().links_size() == 0);
  CHECK(Eventually([&] {
    const v1::ListLinksResponse other = cluster[0].Links();
    return other.links_size() == 1 && other.links(0).state() == v1::FAULTED;
  }));
  CHECK_THAT(RunFromManual("ForceUnlink", environment).err, Contains("NotFound"));
  CHECK_OK(decode->Link({{.cluster_id = 71, .name = name}}, kPatience).at(0));
}

}  // namespace
}  // namespace npulink::test
