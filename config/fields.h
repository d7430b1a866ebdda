// Tolerant access to a JSON tree, by the rules that numa_config.json and rank tables share:
//
//   Report report(bytes, file);
//   const std::optional<JsonTree> tree = JsonTree::Parse(report);
//   if (!tree || !ReadObject(report, &tree->root())) return report.Refuse<Table>();
//   const Fields top(report, tree->root(), kTableKeys);
//   for (const JsonValue* server : ReadObjects(report, top.Required("server_list"))) ...
//   return report.Finish(std::move(table));

#ifndef NPULINK_CONFIG_FIELDS_H_
#define NPULINK_CONFIG_FIELDS_H_

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "config/json.h"
#include "config/report.h"

namespace npulink::config {

// In lower case.
struct Key {
  absl::string_view name;
  absl::string_view alias;
};

// The members of an object, matched to the keys that it may have, ignoring case and outer blanks.
// Making it reports odd spellings, repeated keys and unknown keys, with a "did you mean".
class Fields {
 public:
  static constexpr size_t kMaxKeys = 16;

  // `keys` must outlive it. The members of `wrapped`, a member of `object`, count as the object's.
  Fields(Report& report, const JsonValue& object, absl::Span<const Key> keys,
         const JsonValue* wrapped = nullptr);

  // Each gives null if the key is absent or its value is null. `name` must be among the keys.
  const JsonValue* Optional(absl::string_view name) const;
  // Absence is an error.
  const JsonValue* Required(absl::string_view name) const;
  // Absence is a warning that ends with `consequence`, such as "using star".
  const JsonValue* Expected(absl::string_view name, absl::string_view consequence) const;

  const JsonValue& object() const { return object_; }
  // The values of the unknown keys, without repeats.
  const std::vector<const JsonValue*>& unknown() const { return unknown_; }

 private:
  struct Repeats;

  void Take(const JsonValue& member, Repeats& repeats);
  void CheckRepeat(const JsonValue& first, const JsonValue& again, absl::string_view name,
                   Repeats& repeats);
  std::string SuggestKey(absl::string_view written) const;
  std::string SuggestSlip(absl::string_view name) const;

  Report& report_;
  const JsonValue& object_;
  absl::Span<const Key> keys_;
  std::array<const JsonValue*, kMaxKeys> values_{};
  std::vector<const JsonValue*> unknown_;
};

// Each of these gives nothing for a null `value`, and nothing but an error for a wrong one.

const JsonValue* ReadObject(Report& report, const JsonValue* value);
// An array of objects. One object counts as an array of one, with a warning.
std::vector<const JsonValue*> ReadObjects(Report& report, const JsonValue* value);
// Trimmed.
std::optional<absl::string_view> ReadString(Report& report, const JsonValue* value);
// Also 0, 1, "true" and "false", with a warning.
std::optional<bool> ReadBoolean(Report& report, const JsonValue* value);

// Whether "8" is worth a warning: in a rank table it is the rule.
enum class Quoted : uint8_t { kWarn, kUsual };
// 8, 8.0 or "8".
std::optional<uint64_t> ReadInteger(Report& report, const JsonValue* value, uint64_t min,
                                    uint64_t max, Quoted quoted = Quoted::kWarn);
// In 0..2^31-1.
std::optional<int> ReadId(Report& report, const JsonValue* value, Quoted quoted = Quoted::kWarn);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_FIELDS_H_
