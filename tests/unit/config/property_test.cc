// Random descriptions, each written in random ways.

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "config/route.h"
#include "tests/support/testing.h"
#include "tests/unit/config/sample.h"

namespace npulink::config {
namespace {

// One seed decides what the file says, and the other how it is written.
class RandomFile {
 public:
  RandomFile(unsigned content_seed, unsigned style_seed)
      : content_(content_seed), style_(style_seed) {}

  std::string Text() {
    return Object(
        {{"cluster", Array(1 + Pick(2), [&](int) { return ClusterText(); })},
         {"node_def", Array(2, [&](int type) { return NodeDef(type); })},
         {"item_def", Object({{"item_type", String("Card")},
                              {"memory", Keyword(absl::StrCat("[HBM:", 1 + Pick(64), "GB]"))}})}});
  }

 private:
  using Members = std::vector<std::pair<std::string, std::string>>;
  static constexpr int kItems = 5;

  int Pick(int count) { return static_cast<int>(content_() % count); }
  std::string OneOf(const std::vector<std::string>& texts) {
    return texts[content_() % texts.size()];
  }
  std::string AnyStyle(const std::vector<std::string>& ways) {
    return ways[style_() % ways.size()];
  }

  std::string Blank() {
    return AnyStyle({"", " ", "\n\n", "\r\n\t", "/* ] */", "// }\r", "\u00A0"});
  }
  std::string String(const std::string& text) {
    return AnyStyle({'"' + text + '"', "' " + text + "'"});
  }
  std::string Keyword(const std::string& text) {
    return String(AnyStyle({text, absl::AsciiStrToLower(text), absl::AsciiStrToUpper(text)}));
  }
  std::string Integer(int number) {
    const std::string text = absl::StrCat(number);
    return AnyStyle({text, text + ".0", String(text)});
  }
  std::string Enclose(char open, const std::vector<std::string>& parts, char close) {
    const std::string tail = parts.empty() ? "" : AnyStyle({"", ","});
    return open + absl::StrJoin(parts, "," + Blank()) + tail + Blank() + close;
  }
  template <typename Element>
  std::string Array(int count, Element element) {
    std::vector<std::string> parts(count);
    for (int i = 0; i < count; ++i) parts[i] = element(i);
    return Enclose('[', parts, ']');
  }
  std::string Object(const Members& members) {
    std::vector<std::string> parts = {R"("note": {"a": [null]})"};
    for (const auto& [key, value] : members) {
      parts.push_back(absl::StrCat(AnyStyle({key, Keyword(key)}), Blank(), ":", value));
    }
    std::ranges::shuffle(parts, style_);
    return Enclose('{', parts, '}');
  }
  std::string ItemIds(int count) {
    return Array(count, [&](int) { return Integer(Pick(kItems)); });
  }

  std::string NodeText() {
    const int id = nodes_++;
    const int first_item = Pick(2);
    const auto item = [&](int i) {
      return Object({{"item_id", Integer(first_item + i)},
                     {"device_id", Integer(9 - i)},
                     {"ipaddr", String(OneOf({"", "y.y", "2001:db8::1", "198.51.100.0/24"}))}});
    };
    const auto ports = [&](int) {
      return String(absl::StrCat(2000 + Pick(9), "~", 2008 + Pick(9)));
    };
    return Object({{"node_id", Integer(id * 7 % 10)},
                   {"node_type", Keyword(OneOf({"Type0", "Type1"}))},
                   {"ipaddr", String(absl::StrCat("192.0.2.", id))},
                   {"port", Integer(1 + Pick(65535))},
                   {"data_panel", Object({{"avail_ports", Array(Pick(3), ports)}})},
                   {"item_list", Array(Pick(kItems), item)}});
  }
  std::string ClusterText() {
    const auto plane = [&](int i) {
      return Object({{"plane_id", Integer(9 - i)}, {"devices", ItemIds(Pick(4))}});
    };
    return Object({{"cluster_nodes", Array(1 + Pick(3), [&](int) { return NodeText(); })},
                   {"nodes_topology", Object({{"protocol", Keyword(OneOf({"RDMA", "RoCE", "TCP"}))},
                                              {"topos", Array(Pick(4), plane)}})}});
  }
  std::string NodeDef(int type) {
    const auto group = [&](int) {
      return Object({{"links_mode", String(OneOf({"HCCS:56GB/s", "SIO", "PCIE:1.5Gb", "UB"}))},
                     {"links", Array(Pick(4), [&](int) { return ItemIds(2); })}});
    };
    return Object({{"node_type", String(absl::StrCat("Type", type))},
                   {"item_type", Keyword("Card")},
                   {"support_links", Keyword(OneOf({"[HCCS,PCIE,ROCE]", "HCCS,RDMA", "[]"}))},
                   {"item_topology", Array(Pick(3), group)}});
  }

  std::mt19937 content_;
  std::mt19937 style_;
  int nodes_ = 0;
};

TEST_CASE("However a description is written or formatted, it gives the same model") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    CHECK(Loaded(RandomFile(seed, seed).Text()) == Loaded(RandomFile(seed, ~seed).Text()));
  }
}

TEST_CASE("Routes are symmetric") {
  std::set<Route> seen;
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Description description = *ParseDescription(RandomFile(seed, 0).Text(), "a.json").value;
    std::vector<ItemRef> items;
    for (const Node& node : description.nodes) {
      for (const Item& item : node.items) items.push_back({node, item.item_id});
    }
    for (const ItemRef& from : items) {
      for (const ItemRef& to : items) {
        const RouteReport there = ExplainRoute(description, from, to);
        const RouteReport back = ExplainRoute(description, to, from);
        if (there.route != back.route || there.bits_per_second != back.bits_per_second) {
          FAIL("seed " << seed << ": " << there.reason << ", but " << back.reason);
        }
        seen.insert(there.route);
      }
    }
  }
  CHECK(seen.size() == 6);
}

}  // namespace
}  // namespace npulink::config
