#include "tests/unit/config/sample.h"

#include <rapidjson/document.h>

#include <algorithm>

#include "tests/support/testing.h"

namespace npulink::config {

std::string Sample(const Edits& edits) {
  return Edited(R"({
 "cluster": [{
  "cluster_nodes": [
   {"node_id": 0, "node_type": "Server", "ipaddr": "192.0.2.1", "port": 2509, "is_local": true,
    "data_panel": {"avail_ports": "20000~20009"}, "memory": 64, "deploy_res_path": "/srv",
    "item_list": [{"item_id": 0, "device_id": 4, "ipaddr": "198.51.100.1"},
                  {"item_id": 1, "device_id": 5, "ipaddr": "198.51.100.2"}]},
   {"node_id": 2, "node_type":"Server", "ipaddr": "192.0.2.2", "port": 2510,
    "item_list": [{"item_id": 1, "device_id": 7}]}],
  "nodes_topology": {"type": "star", "protocol": "RDMA:200Gb",
   "topos": [{"plane_id": 3, "devices": [0]}, {"plane_id": 7, "devices": [1]}]}}],
 "node_def": [{"node_type" : "Server", "resource_type": "X86", "support_links": "[HCCS,PCIE,ROCE]",
  "item_type": "Card", "inter_item_memory_access_mode": "[NUMA]", "h2d_bw": "PCIE:100Gb",
  "item_topology": [{"links_mode": "HCCS:128Gb", "links": [[0,1]]}]}],
 "item_def": [{"item_type" : "Card", "resource_type": "Ascend", "memory": "[HBM:64GB]",
  "aic_type": "[DAVINCI_V100:32]"}]
}
)",
                edits);
}

std::string Edited(std::string text, const Edits& edits) {
  for (const auto& [from, to] : edits) {
    const size_t at = text.find(from);
    if (at == std::string::npos) FAIL("the text has no " << from);
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string Said(const Reading<Description>& reading) {
  std::string said;
  for (const Diagnostic& diagnostic : reading.diagnostics) said += diagnostic.ToString() + "\n";
  return said;
}

Description Loaded(const std::string& text) {
  const Reading<Description> reading = ParseDescription(text, "a.json");
  INFO(text << Said(reading));
  REQUIRE(reading.value);

  const std::string formatted = FormatDescription(text, "a.json").value.value();
  INFO(formatted);
  rapidjson::Document strict;
  CHECK(!strict.Parse<rapidjson::kParseValidateEncodingFlag>(formatted.c_str()).HasParseError());
  CHECK(ParseDescription(formatted, "a.json").value == reading.value);
  CHECK(FormatDescription(formatted, "a.json").value == formatted);
  return *reading.value;
}

Description LoadedQuietly(const std::string& text) {
  CHECK(Said(ParseDescription(text, "a.json")) == "");
  return Loaded(text);
}

Description LoadedWithWarning(const std::string& text, const std::string& words) {
  CHECK_THAT(Said(ParseDescription(text, "a.json")), Catch::Contains(words));
  return Loaded(text);
}

void CheckRefused(std::string marked, const std::string& words) {
  const size_t mark = marked.find('^');
  REQUIRE(mark != std::string::npos);
  const std::string before = marked.substr(0, mark);
  const Reading<Description> reading = ParseDescription(marked.erase(mark, 1), "a.json");
  INFO(marked << "\n" << Said(reading));
  CHECK(!reading.value);

  std::vector<Diagnostic> errors = reading.diagnostics;
  std::erase_if(errors, [](auto& said) { return said.severity != Diagnostic::Severity::kError; });
  CHECK(errors.size() == 1);
  if (errors.empty()) return;
  CHECK_THAT(errors[0].ToString(), Catch::Contains(words));
  CHECK(errors[0].position.line == 1 + std::ranges::count(before, '\n'));
  CHECK(errors[0].position.column == mark - before.rfind('\n'));
}

}  // namespace npulink::config
