// FormatDescription. It writes the tree, not the model, so that nothing the file said is lost.

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "config/fields.h"
#include "config/grammar.h"
#include "config/reader.h"
#include "config/report.h"
#include "config/schema.h"

namespace npulink::config {
namespace {

using AmountParser = std::optional<Amount> (*)(absl::string_view);

// `roce` is the field's own name for that medium.
std::string FormatTerm(const Term& term, AmountParser parse, absl::string_view roce = "ROCE") {
  const absl::string_view name = MediumNamed(term.name) == Medium::kRoce ? roce : term.name;
  if (!term.amount) return std::string(name);
  const std::optional<Amount> amount = parse(*term.amount);
  return absl::StrCat(name, ":", amount ? amount->canonical : *term.amount);
}

// The tree must have been read without an error.
class Formatter {
 public:
  Formatter() { writer_.SetIndent(' ', 2); }

  std::string Format(const JsonValue& root) {
    const Fields top(muted_, root, schema::kTop);
    std::vector<Fields> clusters;
    for (const JsonValue* entry : ReadObjects(muted_, top.Optional("cluster"))) {
      clusters.emplace_back(muted_, *entry, schema::kCluster);
    }
    writer_.StartObject();
    String("cluster");
    writer_.StartArray();
    for (const Fields& cluster : clusters) {
      // Its definitions go to the top level.
      Object(cluster, absl::MakeConstSpan(schema::kCluster).first(2));
    }
    writer_.EndArray();
    Definitions("node_def", schema::kNodeDef, top, clusters);
    Definitions("item_def", schema::kItemDef, top, clusters);
    UnknownMembers(top.unknown());
    writer_.EndObject();
    return absl::StrCat(absl::string_view(buffer_.GetString(), buffer_.GetSize()), "\n");
  }

 private:
  using Keys = absl::Span<const Key>;

  void String(absl::string_view text) {
    writer_.String(text.empty() ? "" : text.data(), text.size());
  }
  void Raw(absl::string_view json) {
    writer_.RawValue(json.data(), json.size(), rapidjson::kNumberType);
  }

  void Definitions(absl::string_view key, Keys keys, const Fields& top,
                   const std::vector<Fields>& clusters) {
    const std::vector<const JsonValue*> entries = schema::Definitions(muted_, key, top, clusters);
    if (entries.empty() && top.Optional(key) == nullptr) return;
    String(key);
    Objects(entries, keys);
  }

  void Objects(const std::vector<const JsonValue*>& entries, Keys keys) {
    writer_.StartArray();
    for (const JsonValue* entry : entries) {
      const bool is_node = keys.data() == schema::kNode;
      Object(is_node ? schema::NodeFields(muted_, *entry) : Fields(muted_, *entry, keys), keys);
    }
    writer_.EndArray();
  }

  void Object(const Fields& fields, Keys keys) {
    writer_.StartObject();
    for (const Key& key : keys) {
      const JsonValue* value = fields.Optional(key.name);
      if (value == nullptr || (key.name == "ipaddr" && Trim(value->text()).empty())) continue;
      String(key.name);
      if (!Structure(key.name, *value)) Leaf(key.name, *value, keys.data() == schema::kNode);
    }
    UnknownMembers(fields.unknown());
    writer_.EndObject();
  }

  // False if the key does not hold objects.
  bool Structure(absl::string_view key, const JsonValue& value) {
    static constexpr std::pair<absl::string_view, Keys> kArrays[] = {
        {"cluster_nodes", schema::kNode},    {"item_list", schema::kItem},
        {"host_nic_list", schema::kHostNic}, {"topos", schema::kPlane},
        {"item", schema::kItemOfNodeDef},    {"item_topology", schema::kLinkGroup},
        {"device_list", schema::kDie}};
    for (const auto& [name, keys] : kArrays) {
      if (key != name) continue;
      Objects(ReadObjects(muted_, &value), keys);
      return true;
    }
    if (key != "nodes_topology" && key != "data_panel") return false;
    const Keys keys = key == "data_panel" ? Keys(schema::kDataPanel) : Keys(schema::kTopology);
    Object(Fields(muted_, value, keys), keys);
    return true;
  }

  void Leaf(absl::string_view key, const JsonValue& value, bool of_node) {
    if (absl::EndsWith(key, "_id") || key == "port" || (key == "memory" && of_node)) {
      writer_.Uint64(*ReadInteger(muted_, &value, 0, std::numeric_limits<uint64_t>::max()));
    } else if (key == "is_local") {
      writer_.Bool(*ReadBoolean(muted_, &value));
    } else if (key == "ipaddr") {
      const Address address = *ReadAddress(muted_, &value);
      String(address.text.empty() ? address.ip->ToString() : address.text);
    } else if (key == "avail_ports") {
      Ports(value);
    } else if (key == "devices") {
      std::vector<int> ids;
      for (const PlacedId& member : ReadIds(muted_, &value)) ids.push_back(member.id);
      Raw(absl::StrCat("[", absl::StrJoin(ids, ", "), "]"));
    } else if (key == "links") {
      Pairs(value);
    } else {
      String(Text(key, value));
    }
  }

  std::string Text(absl::string_view key, const JsonValue& value) {
    if (key == "protocol" || key == "links_mode" || key == "h2d_bw") {
      return FormatTerm(*ReadTerm(muted_, &value), ParseBandwidth,
                        key == "protocol" ? "RDMA" : "ROCE");
    }
    if (key == "support_links" || key == "inter_item_memory_access_mode" || key == "memory" ||
        key == "aic_type") {
      const std::vector<Term> terms = *ReadList(muted_, &value);
      const auto append = [key](std::string* list, const Term& term) {
        *list += FormatTerm(term, key == "memory" ? ParseSize : ParseBandwidth,
                            key == "support_links" ? "ROCE" : absl::string_view(term.name));
      };
      return absl::StrCat("[", absl::StrJoin(terms, ",", append), "]");
    }
    if (key == "resource_type") {
      const Resource resource = *ReadResource(muted_, &value);
      return resource == Resource::kX86 ? "X86" : resource == Resource::kAarch ? "Aarch" : "Ascend";
    }
    const absl::string_view text = Trim(value.text());
    return std::string(key == "type" && absl::EqualsIgnoreCase(text, "star") ? "star" : text);
  }

  void Ports(const JsonValue& value) {
    const auto append = [](std::string* list, PortRange range) {
      absl::StrAppend(list, "\"", range.first,
                      range.first == range.last ? "" : absl::StrCat("~", range.last), "\"");
    };
    Raw(absl::StrCat("[", absl::StrJoin(ReadPorts(muted_, &value), ", ", append), "]"));
  }

  void Pairs(const JsonValue& value) {
    writer_.StartArray();
    for (const PlacedPair& pair : ReadPairs(muted_, &value)) {
      if (pair.annotated) {
        Object(Fields(muted_, *pair.at, schema::kPair), schema::kPair);
      } else {
        Raw(absl::StrCat("[", pair.first.id, ", ", pair.second.id, "]"));
      }
    }
    writer_.EndArray();
  }

  void UnknownMembers(std::vector<const JsonValue*> members) {
    std::ranges::stable_sort(members, {}, [](const JsonValue* m) { return m->key().text(); });
    for (const JsonValue* member : members) {
      String(member->key().text());
      Unknown(*member);
    }
  }

  void Unknown(const JsonValue& value) {
    // It will be refused, so it need only stop growing.
    if (buffer_.GetSize() > kMaxFileBytes) return Raw("null");
    if (value.is_string()) return String(value.text());
    if (value.is_scalar()) return Raw(value.text());
    std::vector<const JsonValue*> children;
    for (const JsonValue& child : value) children.push_back(&child);
    if (value.is_object()) {
      writer_.StartObject();
      UnknownMembers(std::move(children));
      writer_.EndObject();
    } else {
      writer_.StartArray();
      for (const JsonValue* child : children) Unknown(*child);
      writer_.EndArray();
    }
  }

  // The reader has said all that this hears.
  Report muted_{"", ""};
  rapidjson::StringBuffer buffer_;
  rapidjson::PrettyWriter<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace

Reading<std::string> FormatDescription(absl::string_view bytes, const std::string& file) {
  Report report(bytes, file);
  const std::optional<JsonTree> tree = JsonTree::Parse(report);
  if (tree) ReadDescription(report, tree->root());
  if (report.failed()) return report.Refuse<std::string>();

  // Indentation, and arrays in place of single objects, can take a file past the limits.
  std::string formatted = Formatter().Format(tree->root());
  if (Report again(formatted, file); !JsonTree::Parse(again)) {
    report.Add(Report::Severity::kError, {}, "",
               "once formatted, " + again.Refuse<bool>().diagnostics.front().cause);
  }
  return report.Finish(std::move(formatted));
}

}  // namespace npulink::config
