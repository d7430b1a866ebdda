// Encodings, lenient syntax, messages and limits.

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "config/report.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"
#include "tests/unit/config/sample.h"

namespace npulink::config {
namespace {

std::string Utf16Bytes(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

// The same text in each encoding, with each line end, with and without a byte-order mark.
std::vector<std::string> EveryWaySaved(const std::string& text) {
  std::vector<std::string> files;
  for (const char* line_end : {"\n", "\r\n", "\r"}) {
    for (const char* mark : {"", "\uFEFF"}) {
      const std::string utf8 = mark + absl::StrReplaceAll(text, {{"\n", line_end}});
      const std::u16string utf16 =
          std::filesystem::path(std::u8string(utf8.begin(), utf8.end())).u16string();
      files.insert(files.end(), {utf8, Utf16Bytes(utf16, false), Utf16Bytes(utf16, true)});
    }
  }
  return files;
}

TEST_CASE("Encodings, marks and line ends change neither the model nor a position") {
  const Edits wide = {{"/srv", "/模型/😀"}};
  for (const std::string& file : EveryWaySaved("\n\n" + Sample(wide))) {
    CHECK(LoadedQuietly(file) == Loaded(Sample(wide)));
  }
  for (const std::string& file : EveryWaySaved("/* 一\n二 */ {\n'模😀': 1, cluster: 7}")) {
    const Diagnostic error = ParseDescription(file, "a.json").diagnostics.back();
    CHECK(error.ToString() == "a.json:3:19: error: cluster: expected an array of objects, not 7");
    CHECK(error.excerpt == "'模😀': 1, cluster: 7}");
    CHECK(error.excerpt_column == 18);
  }
}

TEST_CASE("Bytes that are not UTF-8 pass in comments and strings") {
  CHECK(Loaded("// \xBD\xDA\xB5\xE3\x81\\\n" + Sample()) == Loaded(Sample()));
  CHECK(LoadedQuietly(Sample({{"/srv", "/caf\xE9"}})).nodes[0].deploy_res_path == "/café");
  LoadedQuietly(Sample({{"/srv", "/\x81\\x"}}));
}

TEST_CASE("Each liberty with JSON is taken, with one warning for its kind") {
  const std::vector<std::pair<Edits, std::string>> cases = {
      {{{"2509,", "2509, // it's \"a\"\n /* b\n} */ # c\n"}}, "comments"},
      {{{"[[0,1]]", "[[0,1,],\n]"}, {"7}", "7,}"}}, "trailing commas"},
      {{{" 2509", "\u00A0\u30002509"}}, "U+00A0"},
      {{{R"("port")", "port"}, {R"("node_id")", "node_id\n"}}, "unquoted keys"},
      {{{R"("port")", "'port'"}, {R"("star")", "'star'"}}, "single quotes"},
      {{{"true", "True"}, {"2510", R"(2510, "is_local": False, "memory": None)"}}, "True"},
      {{{"]\n}\n", "]\n}\nParent topic: {'"}}, "after the final }"},
      {{{"]\n}\n", "]\n}}"}}, "after the final }"}};
  for (const auto& [edits, words] : cases) {
    CHECK(LoadedWithWarning(Sample(edits), words) == Loaded(Sample()));
    CHECK(ParseDescription(Sample(edits), "a.json").diagnostics.size() == 1);
  }
}

TEST_CASE("Nothing inside a string is taken for syntax") {
  const auto path = [](const std::string& json) {
    return Loaded(Sample({{R"("/srv")", json}})).nodes[0].deploy_res_path;
  };
  CHECK(path(R"("//a /*b*/ #c,] 'True' \"\\")") == R"(//a /*b*/ #c,] 'True' "\)");
  CHECK(path(R"('it\'s "x"')") == R"(it's "x")");
  CHECK(path(R"("\ud83d\ude00\u00e9")") == "😀é");
}

TEST_CASE("A syntax error is reported alone, where it is") {
  for (const char* port : {R"(2509 ^"a": 1)",
                           "2509 ^a: 1",
                           "25 ^09",
                           "2509^，",
                           "^“2509”",
                           "2509, ^Some prose",
                           "2509^]",
                           "2509,^,",
                           "[^,]",
                           "^0x10",
                           "^010",
                           "^192.0.2.1",
                           "^NaN",
                           "^TRUE",
                           "^/ 2",
                           "\"a^\n\"",
                           R"("C:^\models")",
                           R"("^\udc00")",
                           R"(^"\ud800")",
                           R"(^"\u12")",
                           "^\x01"}) {
    const std::string text = "// a\n" + Sample({{"2509", port}, {"2510", "70000"}});
    CheckRefused(text, "syntax");
    CHECK(ParseDescription(Edited(text, {{"^", ""}}), "a.json").diagnostics.size() == 1);
  }
  for (const char* tail : {"^{}", "^[", "// a\n^,", R"(^"node_def": [])"}) {
    CheckRefused(Sample() + tail, "syntax");
  }
  CheckRefused(R"("cluster"^: [])", "syntax");
  CheckRefused("^[{}]", "cluster");
}

TEST_CASE("A text that is cut anywhere ends early") {
  const std::string whole =
      "// a\n" +
      Sample({{R"("port")", "/* b */ port"}, {"/srv", R"(\u00e9\n)"}, {"64,", "6.4e+1,"}});
  for (size_t size = 0; size < whole.rfind('}'); ++size) {
    CheckRefused(whole.substr(0, size) + "^", "syntax error: unexpected end of file");
  }
}

TEST_CASE("Every error is reported, in file order") {
  CHECK(Said(ParseDescription(Sample({{"X86", "Z80"}, {"2510", "70000"}, {R"("item_id": 0,)", ""}}),
                              "a.json")) ==
        "a.json:6:19: error: cluster[0].cluster_nodes[0].item_list[0]: the required key "
        "\"item_id\" is missing\n"
        "a.json:8:72: error: cluster[0].cluster_nodes[1].port: 70000 is outside 1..65535\n"
        "a.json:11:42: warning: cluster[0].nodes_topology.topos[0].devices[0]: no node of this "
        "cluster has item 0; it is skipped\n"
        "a.json:12:57: error: node_def[0].resource_type: \"Z80\" is not X86, Aarch or Ascend\n"
        "a.json:14:61: warning: node_def[0].item_topology[0].links[0][0]: no node of this type has "
        "item 0; it is skipped\n");
}

TEST_CASE("Messages are short, and hold no control character") {
  const std::string key = R"(\u001b[2J\n)" + std::string(100000, 'k');
  const auto reading = ParseDescription(
      Sample({{"2509,", absl::StrCat("2509, /*\x1b\xff*/ \"", key, "\": 1,")}}), "a\n.json");
  REQUIRE(reading.diagnostics.size() == 2);
  for (const Diagnostic& diagnostic : reading.diagnostics) {
    const std::string all = diagnostic.ToString() + diagnostic.excerpt;
    CHECK(all.size() < 500);
    CHECK(all.find_first_of("\x1b\n\xff") == std::string::npos);
  }
}

TEST_CASE("Past the cap, the first problems are kept and the rest are counted") {
  std::string keys;
  for (size_t i = 0; i < kMaxDiagnostics + 5; ++i) absl::StrAppend(&keys, "\"k", i, "\": 0,");
  // The keys of the top level are met first, although they come last.
  const auto said = ParseDescription(Sample({{"2509", R"("2509")"},
                                             {R"("item_def")", keys + R"("item_def")"},
                                             {"Ascend", "Descend"}}),
                                     "a.json")
                        .diagnostics;
  REQUIRE(said.size() == kMaxDiagnostics + 2);
  CHECK(said.front().path == "cluster[0].cluster_nodes[0].port");
  CHECK(said[kMaxDiagnostics].path == "item_def[0].resource_type");
  CHECK(said.back().ToString() == "a.json: warning: 6 more warnings are not shown");
}

TEST_CASE("A file past a limit is refused") {
  const auto nested = [](size_t depth) {
    return "\"x\":" + std::string(depth, '[') + std::string(depth, ']') + ",";
  };
  Loaded(Sample({{"{", "{" + nested(kMaxNesting - 1)}}));
  CheckRefused(std::string(kMaxNesting, '[') + "^" + std::string(100000, '['), "nesting");
  const std::string deeper_when_formatted = R"({"cluster": {"cluster_nodes": {"node_id": 0,
      "node_type": "a", "ipaddr": "::1", "port": 1, )" +
                                            nested(kMaxNesting - 3) + R"("item_list": []}}})";
  CHECK(ParseDescription(deeper_when_formatted, "a.json").value);
  CHECK(!FormatDescription(deeper_when_formatted, "a.json").value);
  CheckRefused(
      Sample({{R"("[NUMA])", "^\"" + absl::StrReplaceAll(std::string(1025, 'A'), {{"A", "A,"}})}}),
      "too long");

  const test::TempDir folder;
  std::filesystem::resize_file(folder.Write("huge", ""), kMaxFileBytes + 1);
  CHECK_THAT(Said(LoadDescription(folder.Path("huge"))), Catch::Contains("limit is 256 MiB"));
}

TEST_CASE("A path that is not a file is refused with the reason") {
  const test::TempDir folder;
  CHECK(LoadDescription(folder.Write("a.json", Sample())).value == Loaded(Sample()));
  CHECK_THAT(Said(LoadDescription(folder.path())), Catch::Contains("folder"));
  CHECK_THAT(Said(LoadDescription(folder.Path("none"))), Catch::Contains("No such file"));
  REQUIRE(mkfifo(folder.Path("pipe").c_str(), 0600) == 0);
  CHECK_THAT(Said(LoadDescription(folder.Path("pipe"))), Catch::Contains("end of file"));
}

}  // namespace
}  // namespace npulink::config
