// Reads `node_def` and `item_def`, and finds the definition that a type name selects.

#ifndef NPULINK_CONFIG_DEFINITIONS_H_
#define NPULINK_CONFIG_DEFINITIONS_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "config/cluster.h"
#include "config/grammar.h"
#include "config/json.h"
#include "config/report.h"

namespace npulink::config {

// The names of one kind of definition, numbered as they are added.
class TypeNames {
 public:
  // `list_key` is "node_def" or "item_def".
  TypeNames(Report& report, absl::string_view list_key) : report_(report), list_key_(list_key) {}

  // The number of an earlier definition of this name, or else it is added.
  std::optional<size_t> Add(const JsonValue& name);
  // A definition's name could not be read, so a reference that dangles is not worth a word.
  void NoteUnnamed() { unnamed_ = true; }
  const JsonValue& name(size_t number) const { return *names_[number]; }

  // For each reference, a string or null, the definition that it selects.
  std::vector<std::optional<size_t>> Resolve(const std::vector<const JsonValue*>& references) const;

 private:
  std::string Suggest(absl::string_view written) const;

  Report& report_;
  absl::string_view list_key_;
  std::vector<const JsonValue*> names_;
  std::map<absl::string_view, size_t> exact_;
  // Empty where several names differ only in case.
  std::map<std::string, std::optional<size_t>> folded_;
  bool unnamed_ = false;
};

struct TypeDefinitions {
  explicit TypeDefinitions(Report& report)
      : node_names(report, "node_def"), item_names(report, "item_def") {}

  TypeNames node_names;
  TypeNames item_names;
  std::vector<NodeType> node_types;
  std::vector<ItemType> item_types;
  // For each node type, where its links name items.
  std::vector<std::vector<PlacedId>> link_ends;
};

void ReadDefinitions(Report& report, const std::vector<const JsonValue*>& node_defs,
                     const std::vector<const JsonValue*>& item_defs, TypeDefinitions& definitions);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_DEFINITIONS_H_
