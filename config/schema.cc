#include "config/schema.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace npulink::config::schema {

Fields NodeFields(Report& report, const JsonValue& entry) {
  const JsonValue* wrapped = nullptr;
  for (const JsonValue& member : entry) {
    const absl::string_view key = Trim(member.key().text());
    // Then "node" is only an unknown key of a node.
    if (absl::EqualsIgnoreCase(key, "node_id")) return {report, entry, kNode};
    if (wrapped == nullptr && member.is_object() && absl::EqualsIgnoreCase(key, "node")) {
      wrapped = &member;
    }
  }
  if (wrapped != nullptr) report.Warn(wrapped->key(), "a node needs no \"node\" around it");
  return {report, entry, kNode, wrapped};
}

std::vector<const JsonValue*> Definitions(Report& report, absl::string_view key, const Fields& top,
                                          const std::vector<Fields>& clusters) {
  std::vector<const JsonValue*> entries = ReadObjects(report, top.Optional(key));
  bool in_cluster = false;
  for (const Fields& cluster : clusters) {
    const JsonValue* list = cluster.Optional(key);
    if (list == nullptr) continue;
    in_cluster = true;
    report.Warn(list->key(), "\"", key, "\" belongs at the top level, and is read as if there");
    for (const JsonValue* entry : ReadObjects(report, list)) entries.push_back(entry);
  }
  if (!in_cluster) top.Expected(key, "using the defaults");
  std::ranges::sort(entries);
  return entries;
}

}  // namespace npulink::config::schema
