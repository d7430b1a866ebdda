#include "config/definitions.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "config/fields.h"
#include "config/schema.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

// The value, if it is a string.
const JsonValue* ReadName(Report& report, const JsonValue* value) {
  return ReadString(report, value) ? value : nullptr;
}

absl::string_view NameIn(const JsonValue* value) {
  return value == nullptr ? "" : Trim(value->text());
}

// A rate that only describes the hardware.
std::optional<Rate> ReadAnyRate(Report& report, const JsonValue* value) {
  const std::optional<Term> term = ReadTerm(report, value);
  if (!term) return std::nullopt;
  if (const auto medium = MediumNamed(term->name)) return RateOf(report, *value, *medium, *term);
  report.Warn(*value, value->Describe(), " is not a link such as PCIE:100Gb; it is left unknown");
  return std::nullopt;
}

std::optional<uint64_t> ReadCardMemory(Report& report, const JsonValue* value) {
  const std::optional<std::vector<Term>> terms = ReadList(report, value);
  if (!terms) return std::nullopt;
  uint64_t total = 0;
  const bool readable = std::ranges::all_of(*terms, [&](const Term& term) {
    const std::optional<Amount> size = ParseSize(term.amount.value_or(""));
    return size && (term.name == "HBM" || term.name == "DDR") &&
           !__builtin_add_overflow(total, size->value, &total);
  });
  if (readable && !terms->empty()) return total;
  report.Warn(*value, "expected a size such as [HBM:64GB]; the card's memory is unknown");
  return std::nullopt;
}

void ReadCores(Report& report, const JsonValue* value, ItemType& type) {
  const std::optional<std::vector<Term>> terms = ReadList(report, value);
  if (!terms) return;
  uint32_t cores = 0;
  if (terms->empty() || terms->front().name.empty() ||
      !absl::SimpleAtoi(terms->front().amount.value_or(""), &cores)) {
    return report.Warn(*value, "expected cores such as [DAVINCI_V100:32]; they are unknown");
  }
  type.core_kind = terms->front().name;
  type.cores = cores;
}

ItemType ReadItemType(Report& report, const Fields& fields) {
  ItemType type;
  type.resource = ReadResource(report, fields.Expected("resource_type", "using Ascend"))
                      .value_or(type.resource);
  type.memory_bytes = ReadCardMemory(report, fields.Expected("memory", "it is unknown"));
  ReadCores(report, fields.Expected("aic_type", "it is unknown"), type);
  type.die_link = ReadAnyRate(report, fields.Optional("links_mode"));
  for (const JsonValue* die : ReadObjects(report, fields.Optional("device_list"))) {
    const auto id = ReadId(report, Fields(report, *die, schema::kDie).Required("device_id"));
    if (id) type.dies.push_back(*id);
  }
  return type;
}

void ReadSupportedLinks(Report& report, const JsonValue* value, NodeType& type) {
  const std::optional<std::vector<Term>> terms = ReadList(report, value);
  if (!terms) return;
  type.has_hccs = type.has_pcie = type.has_roce = false;
  for (const Term& term : *terms) {
    const std::optional<Medium> medium = MediumNamed(term.name);
    if (!medium || medium == Medium::kTcp) {
      report.Warn(
          *value, [&] { return base::Quote(term.name); }, " is not HCCS, PCIE or ROCE; skipped");
      continue;
    }
    RateOf(report, *value, *medium, term);
    type.has_hccs |= medium == Medium::kHccs;
    type.has_pcie |= medium == Medium::kPcie;
    type.has_roce |= medium == Medium::kRoce;
  }
}

bool ReadUniformAccess(Report& report, const JsonValue* value) {
  const std::optional<std::vector<Term>> terms = ReadList(report, value);
  if (!terms) return false;
  const std::string mode = terms->size() == 1 ? terms->front().name : "";
  if (mode != "NUMA" && mode != "UMA") report.Warn(*value, "expected NUMA or UMA; using NUMA");
  return mode == "UMA";
}

std::vector<LinkGroup> ReadLinks(Report& report, const JsonValue* value,
                                 std::vector<PlacedId>& ends) {
  std::vector<LinkGroup> groups;
  std::set<std::tuple<Medium, int, int>> seen;
  for (const JsonValue* entry : ReadObjects(report, value)) {
    const Fields fields(report, *entry, schema::kLinkGroup);
    const JsonValue* mode = fields.Required("links_mode");
    const std::optional<Term> term = ReadTerm(report, mode);
    const std::vector<PlacedPair> pairs = ReadPairs(report, fields.Required("links"));
    if (!term) continue;
    const std::optional<Medium> medium = MediumNamed(term->name);
    if (medium != Medium::kHccs && medium != Medium::kPcie) {
      report.Warn(*mode, base::Quote(term->name), " is not HCCS or PCIE; these links are skipped");
      continue;
    }

    LinkGroup& group = groups.emplace_back(LinkGroup{RateOf(report, *mode, *medium, *term)});
    for (const PlacedPair& pair : pairs) {
      const auto [low, high] = std::minmax(pair.first.id, pair.second.id);
      if (low == high) {
        report.Warn(*pair.at, "a link from item ", low, " to itself is skipped");
      } else if (!seen.emplace(*medium, low, high).second) {
        report.Warn(*pair.at, "the pair of items ", low, " and ", high, " is repeated");
      } else {
        group.pairs.emplace_back(low, high);
        ends.insert(ends.end(), {pair.first, pair.second});
      }
    }
    std::ranges::sort(group.pairs);
  }
  return groups;
}

NodeType ReadNodeType(Report& report, const Fields& fields, std::vector<PlacedId>& link_ends) {
  NodeType type;
  type.resource = ReadResource(report, fields.Expected("resource_type", "it is unknown"))
                      .value_or(type.resource);
  ReadSupportedLinks(report, fields.Expected("support_links", "using [HCCS,PCIE,ROCE]"), type);
  type.uniform_memory_access =
      ReadUniformAccess(report, fields.Expected("inter_item_memory_access_mode", "using NUMA"));
  type.host_to_device = ReadAnyRate(report, fields.Optional("h2d_bw"));
  type.links = ReadLinks(report, fields.Optional("item_topology"), link_ends);
  return type;
}

const JsonValue* ReadItemReference(Report& report, const Fields& fields) {
  std::vector<const JsonValue*> fallbacks;
  for (const JsonValue* entry : ReadObjects(report, fields.Optional("item"))) {
    const Fields item(report, *entry, schema::kItemOfNodeDef);
    fallbacks.push_back(ReadName(report, item.Optional("item_type")));
  }
  const JsonValue* fallback = fallbacks.empty() ? nullptr : fallbacks.front();
  const JsonValue* given = fields.Expected(
      "item_type", fallback != nullptr ? "using the first entry of \"item\"" : "it is unknown");
  return given != nullptr ? ReadName(report, given) : fallback;
}

// Whether the definition is the first of its name. `equals` compares it with an earlier one.
template <typename Equals>
bool Define(Report& report, TypeNames& names, const JsonValue* name, Equals equals) {
  if (name == nullptr) {
    names.NoteUnnamed();
    return false;
  }
  const std::optional<size_t> earlier = names.Add(*name);
  if (!earlier) return true;
  const std::string twice = absl::StrCat(name->Describe(), " is defined twice, first on line ",
                                         names.name(*earlier).place().position.line);
  if (equals(*earlier)) {
    report.Warn(*name, twice, ", alike");
  } else {
    report.Error(*name, twice, ", and the definitions differ; remove or rename one");
  }
  return false;
}

}  // namespace

std::optional<size_t> TypeNames::Add(const JsonValue& name) {
  const auto [entry, is_new] = exact_.emplace(NameIn(&name), names_.size());
  if (!is_new) return entry->second;
  const auto [folded, alone] = folded_.emplace(absl::AsciiStrToLower(entry->first), names_.size());
  if (!alone) folded->second.reset();
  names_.push_back(&name);
  return std::nullopt;
}

std::string TypeNames::Suggest(absl::string_view written) const {
  constexpr size_t kMaxListed = 8;
  std::string known;
  for (size_t i = 0; i < std::min(names_.size(), kMaxListed); ++i) {
    absl::StrAppend(&known, i == 0 ? "" : ", ", names_[i]->Describe());
  }
  if (names_.size() == 1 && NearMiss(written, NameIn(names_[0])) != 0) {
    return absl::StrCat("did you mean ", known, "?");
  }
  return absl::StrCat("the file defines ", known, names_.size() > kMaxListed ? ", ..." : "");
}

std::vector<std::optional<size_t>> TypeNames::Resolve(
    const std::vector<const JsonValue*>& references) const {
  std::vector<std::optional<size_t>> selected(references.size());
  std::vector<size_t> dangling;
  bool any_named = false;
  // A warning is given once for each name.
  std::set<absl::string_view> warned;
  for (size_t i = 0; i < references.size(); ++i) {
    if (references[i] == nullptr) continue;
    const JsonValue& at = *references[i];
    const absl::string_view written = NameIn(&at);
    if (const auto exact = exact_.find(written); exact != exact_.end()) {
      selected[i] = exact->second;
    } else if (const auto folded = folded_.find(absl::AsciiStrToLower(written));
               folded == folded_.end()) {
      dangling.push_back(i);
    } else if (selected[i] = folded->second; !selected[i]) {
      report_.Error(at, at.Describe(), " matches several ", list_key_,
                    " entries that differ only in case; spell it as one of them");
    } else if (warned.insert(written).second) {
      report_.Warn(at, at.Describe(), " is read as ", names_[*selected[i]]->Describe());
    }
    any_named |= selected[i].has_value();
  }
  if (unnamed_) return selected;

  for (const size_t i : dangling) {
    const JsonValue& at = *references[i];
    const auto missing = [&] { return absl::StrCat(at.Describe(), " has no ", list_key_, "; "); };
    if (names_.size() > 1 || any_named) {
      report_.Error(at, missing, [&] { return Suggest(NameIn(&at)); });
      continue;
    }
    if (!names_.empty()) selected[i] = 0;
    if (!warned.insert(NameIn(&at)).second) continue;
    report_.Warn(at, missing, "using ",
                 names_.empty() ? "the defaults" : "the only one, " + names_[0]->Describe());
  }
  return selected;
}

void ReadDefinitions(Report& report, const std::vector<const JsonValue*>& node_defs,
                     const std::vector<const JsonValue*>& item_defs, TypeDefinitions& definitions) {
  for (const JsonValue* entry : item_defs) {
    const Fields fields(report, *entry, schema::kItemDef);
    const JsonValue* name = ReadName(report, fields.Required("item_type"));
    ItemType type = ReadItemType(report, fields);
    type.name = std::string(NameIn(name));
    const auto equals = [&](size_t other) { return definitions.item_types[other] == type; };
    if (Define(report, definitions.item_names, name, equals)) {
      definitions.item_types.push_back(std::move(type));
    }
  }

  std::vector<const JsonValue*> item_references;
  for (const JsonValue* entry : node_defs) {
    const Fields fields(report, *entry, schema::kNodeDef);
    const JsonValue* name = ReadName(report, fields.Required("node_type"));
    const JsonValue* item_reference = ReadItemReference(report, fields);
    std::vector<PlacedId> link_ends;
    NodeType type = ReadNodeType(report, fields, link_ends);
    type.name = std::string(NameIn(name));
    const auto equals = [&](size_t other) {
      return definitions.node_types[other] == type &&
             NameIn(item_references[other]) == NameIn(item_reference);
    };
    if (Define(report, definitions.node_names, name, equals)) {
      definitions.node_types.push_back(std::move(type));
      definitions.link_ends.push_back(std::move(link_ends));
      item_references.push_back(item_reference);
    }
  }
  const auto selected = definitions.item_names.Resolve(item_references);
  for (size_t i = 0; i < selected.size(); ++i) definitions.node_types[i].item_type = selected[i];
}

}  // namespace npulink::config
