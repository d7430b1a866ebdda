#include "tests/integration/config_cli.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_split.h"

namespace npulink::test {
namespace {

std::vector<std::string> LinesOf(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

std::string FourPlanes() { return ExampleConfig("2x8_four_planes"); }

std::string ManyNodes(const TempDir& folder, int nodes, int cards) {
  std::string hosts;
  for (int i = 1; i <= nodes; ++i) absl::StrAppend(&hosts, "2001:db8::", i, ",");
  return folder.Write(
      "many.json",
      Config(0, {"init", "--hosts", hosts, "--cards", absl::StrCat(cards), "--planes", "4"}).out);
}

TEST_CASE("The examples pass a strict check and the schema, and are canonical") {
  std::vector<std::string> files;
  for (const auto& [name, totals] : {std::pair{"one_node", "1 node, 8 devices, 0 planes"},
                                     {"two_on_loopback", "2 nodes, 16 devices, 1 plane"},
                                     {"2x8_four_planes", "2 nodes, 16 devices, 4 planes"}}) {
    files.push_back(ExampleConfig(name));
    CHECK_THAT(Config(0, {"check", files.back(), "--strict"}).out, Contains(totals));
    CHECK(Config(0, {"format", files.back()}).out == ReadFile(files.back()));
  }
  const Finished validated = ValidateWithSchema(files);
  CAPTURE(validated);
  CHECK(validated.exit_code == 0);
}

TEST_CASE("The schema refuses a wrong file") {
  const TempDir folder;
  const std::string good = ReadFile(FourPlanes());
  const Finished validated =
      ValidateWithSchema({folder.Write("a.json", Edited(good, "2509", "70000")),
                          folder.Write("b.json", Edited(good, "\"plane_id\"", "\"plane\""))});
  CHECK(validated.exit_code == 1);
  CHECK_THAT(validated.err, Contains("70000 is greater") && Contains("'plane_id' is a required"));
}

TEST_CASE("Each file of the corpus gets its verdict, and its formatted form fits the schema") {
  const std::string corpus = SourcePath("../shared/corpus/numa-config/");
  if (!std::filesystem::exists(corpus)) SKIP_TEST("there is no ../shared beside the checkout");
  const std::vector<std::string> rows = LinesOf(ReadFile(corpus + "expected.tsv"));
  const TempDir folder;
  std::vector<std::string> formatted;
  for (size_t i = 1; i < rows.size(); ++i) {
    CAPTURE(rows[i]);
    const std::vector<std::string> row = absl::StrSplit(rows[i], '\t');
    const bool good = row.at(1) == "accept";
    const Json report(Config(good ? 0 : 2, {"check", corpus + row[0], "--json"}).out);
    if (!good) {
      CHECK(report["/errors/0/line"] == row.at(6));
      CHECK_THAT(report["/errors/0/path"] + " " + report["/errors/0/cause"],
                 Contains(row.at(7), Catch::CaseSensitive::No));
      continue;
    }
    CHECK(std::vector{report["/clusters"], report["/nodes"], report["/devices"],
                      report["/planes"]} == std::vector(row.begin() + 2, row.begin() + 6));
    Config(0, {"show", corpus + row[0]});
    formatted.push_back(
        folder.Write(absl::StrCat(i, ".json"), Config(0, {"format", corpus + row[0]}).out));
  }
  REQUIRE_FALSE(formatted.empty());
  const Finished validated = ValidateWithSchema(formatted);
  CAPTURE(validated);
  CHECK(validated.exit_code == 0);
}

TEST_CASE("A strict check turns a warning into an error") {
  const TempDir folder;
  const std::string file = folder.Write("a.json", "// Rack 7\n" + ReadFile(FourPlanes()));
  const Finished lenient = Config(0, {"check", file, "--json"});
  CHECK_THAT(lenient.err, StartsWith(file + ":1:1: warning: "));
  CHECK(Json(lenient.out)["/warnings"] == "array of 1");
  CHECK(Json(lenient.out)["/errors"] == "array of 0");
  CHECK(Json(Config(2, {"check", file, "--json", "--strict"}).out)["/errors/0/line"] == "1");
  CHECK(Json(Config(2, {"check", folder.Path("none"), "--json"}).out)["/nodes"] == "0");
}

TEST_CASE("The caret stands under the value, in a long line and after wide characters") {
  const TempDir folder;
  const std::string wide = "/*\u8282\u70b9*/";
  const std::string file = folder.Write(
      "a.json", Edited(Edited(ReadFile(FourPlanes()), "2509", wide + "70000"), "\n", ""));
  for (const std::string locale : {"C.UTF-8", "C"}) {
    const auto lines = LinesOf(Config(2, {"check", file}, {{"LC_ALL", locale}}).err);
    const auto error = std::ranges::find_if(
        lines, [](const std::string& line) { return Contains(".port: 70000").match(line); });
    REQUIRE(lines.end() - error > 2);
    // Each of the two takes three bytes and two columns.
    const std::string shown = locale == "C" ? error[1] : Edited(error[1], wide, "/*wide*/");
    CHECK(shown.size() <= 80);
    CHECK(error[2].find('^') == shown.find("70000"));
  }
}

TEST_CASE("route prints the route, the bandwidth and the reason") {
  CHECK_THAT(Config(0, {"route", FourPlanes(), "0:2", "0:2"}).out, StartsWith("local\n"));
  CHECK_THAT(Config(0, {"route", FourPlanes(), "0:1", "0:3"}).out, StartsWith("HCCS "));
  CHECK_THAT(Config(0, {"route", FourPlanes(), "0:1", "0:5"}).out, StartsWith("PCIE "));
  CHECK_THAT(Config(0, {"route", FourPlanes(), "0:1", "1:5"}).out,
             StartsWith("ROCE 200 Gb/s\n") && Contains("plane 1"));
  CHECK_THAT(Config(0, {"route", FourPlanes(), "0:1", "1:2"}).out, StartsWith("unreachable\n"));
  const Json json(Config(0, {"route", FourPlanes(), "0:1", "1:1", "--json"}).out);
  CHECK(json["/route"] == "ROCE");
  CHECK(json["/bits_per_second"] == "200000000000");

  CHECK_THAT(Config(2, {"route", FourPlanes(), "0:1", "2:1"}).err, Contains("the file has 0-1"));
  CHECK_THAT(Config(2, {"route", FourPlanes(), "0:8", "1:1"}).err, Contains("it has 0-7"));
  CHECK_THAT(Config(2, {"route", FourPlanes(), "0", "1:1"}).err, Contains("NODE:ITEM"));
}

TEST_CASE("show prints the link matrix") {
  CHECK_THAT(Config(0, {"show", FourPlanes()}).out,
             Contains("\n0:1  HCCS  X     HCCS  HCCS  PCIE  PCIE  PCIE  PCIE\n") &&
                 Contains("\n0:1  -     ROCE  -     -     -     ROCE  -     -\n"));
  const Json json(Config(0, {"show", FourPlanes(), "--json"}).out);
  CHECK(json["/routes"] == "array of 16");
  CHECK(json["/devices/13"] == "1:5");
  CHECK(json["/routes/1/13"] == "ROCE");
  CHECK(json["/routes/1/12"] == "unreachable");
  Config(2, {"show", FourPlanes(), "--json", "--svg"});
}

TEST_CASE("show folds alike nodes") {
  const TempDir folder;
  const std::string file = ManyNodes(folder, 1024, 16);
  const std::string text = Config(0, {"show", file}).out;
  CHECK_THAT(text, Contains("1024 nodes, 16384 devices") && Contains("nodes 0-1023 are alike"));
  CHECK(LinesOf(text).size() < 100);
  for (const std::string& line : LinesOf(text)) CHECK(line.size() <= 80);
  CHECK(Json(Config(0, {"show", file, "--json"}).out)["/groups/0"] == "array of 1024");
  CHECK(Json(Config(0, {"show", file, "--json", "--nodes", "9,700"}).out)["/devices/16"] ==
        "700:0");
  CHECK_THAT(Config(0, {"show", file, "--svg"}).out, Contains("1023 alike") && Contains("plane 3"));
}

TEST_CASE("Names stay text in the matrix and in the picture") {
  const TempDir folder;
  const std::string file = folder.Write(
      "a.json", Edited(ReadFile(FourPlanes()), "ATLAS800", R"(<b>\"]\\N&lt;\u001b\uffff\u8282\\)"));
  CHECK_THAT(Config(0, {"show", file}).out, Contains("<b>") && !Contains("\x1b"));
  const std::string svg = folder.Write("a.svg", Config(0, {"show", file, "--svg"}).out);
  const std::string print_text =
      "import sys, xml.etree.ElementTree as xml; "
      "print(*xml.parse(sys.argv[1]).getroot().itertext())";
  const Finished text = Run({"/usr/bin/python3", "-X", "utf8", "-c", print_text, svg});
  CHECK_THAT(text.out, Contains(R"(<b>"]\N&lt;)") && Contains("\u8282\\"));
}

TEST_CASE("Without Graphviz, the picture fails and says what to install") {
  const TempDir empty;
  CHECK_THAT(Config(1, {"show", FourPlanes(), "--svg"}, {{"PATH", empty.path()}}).err,
             Contains("apt install graphviz"));
}

TEST_CASE("format writes strict JSON, and keeps unknown keys") {
  const TempDir folder;
  const std::string loose = Edited(ReadFile(FourPlanes()), "\"port\"", "rack: 'b7', /**/ Port");
  const Json json(Config(0, {"format", folder.Write("a.json", loose)}).out);
  CHECK(json["/cluster/0/cluster_nodes/1/rack"] == "b7");
  CHECK(json["/cluster/0/cluster_nodes/1/port"] == "2509");
  CHECK(Config(2, {"format", folder.Write("b.json", "{")}).out.empty());
}

}  // namespace
}  // namespace npulink::test
