// Real files, with their verdicts, from a folder beside the checkout.

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"
#include "tests/unit/config/sample.h"

namespace npulink::config {
namespace {

TEST_CASE("Each real file gets its verdict") {
  const std::string folder = test::SourcePath("../shared/corpus/numa-config/");
  if (!std::filesystem::exists(folder)) SKIP_TEST("there is no ../shared beside the checkout");
  const std::vector<std::string> rows =
      absl::StrSplit(test::ReadFile(folder + "expected.tsv"), '\n', absl::SkipEmpty());
  REQUIRE(rows.size() > 1);

  for (size_t i = 1; i < rows.size(); ++i) {
    INFO(rows[i]);
    // file, verdict, clusters, nodes, devices, planes, line, keyword
    const std::vector<std::string> row = absl::StrSplit(rows[i], '\t');
    REQUIRE(row.size() == 8);
    if (row[1] == "accept") {
      const Description description = Loaded(test::ReadFile(folder + row[0]));
      size_t devices = 0;
      size_t planes = 0;
      for (const Node& node : description.nodes) devices += node.items.size();
      for (const Cluster& cluster : description.clusters) planes += cluster.planes.size();
      CHECK(absl::StrCat(description.clusters.size()) == row[2]);
      CHECK(absl::StrCat(description.nodes.size()) == row[3]);
      CHECK(absl::StrCat(devices) == row[4]);
      CHECK(absl::StrCat(planes) == row[5]);
    } else {
      const Reading<Description> reading = LoadDescription(folder + row[0]);
      CHECK(!reading.value);
      const auto error = std::ranges::find(reading.diagnostics, Diagnostic::Severity::kError,
                                           &Diagnostic::severity);
      REQUIRE(error != reading.diagnostics.end());
      CHECK(absl::StrCat(error->position.line) == row[6]);
      CHECK_THAT(error->path + ": " + error->cause,
                 Catch::Contains(row[7], Catch::CaseSensitive::No));
    }
  }
}

}  // namespace
}  // namespace npulink::config
