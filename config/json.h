// A JSON tree that knows where each key and value stands in the file.

#ifndef NPULINK_CONFIG_JSON_H_
#define NPULINK_CONFIG_JSON_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "config/text.h"

namespace npulink::config {

class Report;

inline constexpr size_t kMaxNesting = 64;
// Keys count too.
inline constexpr size_t kMaxJsonValues = size_t{1} << 23;

// It has a meaning only where it lies in its tree, so pass it by reference.
class JsonValue {
 public:
  enum class Type : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

  class Iterator {
   public:
    Iterator(const JsonValue* entry, bool keyed) : entry_(entry), keyed_(keyed) {}
    const JsonValue& operator*() const { return entry_[keyed_ ? 1 : 0]; }
    Iterator& operator++() {
      entry_ = (**this).After();
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const JsonValue* entry_;
    bool keyed_;
  };

  explicit JsonValue(Place place) : place_(place) {}

  Type type() const { return type_; }
  bool is_null() const { return type_ == Type::kNull; }
  bool is_string() const { return type_ == Type::kString; }
  bool is_array() const { return type_ == Type::kArray; }
  bool is_object() const { return type_ == Type::kObject; }
  bool is_scalar() const { return !is_array() && !is_object(); }

  // A string's contents, in valid UTF-8, or another scalar as JSON spells it.
  absl::string_view text() const { return {text_, is_scalar() ? size_ : 0}; }

  // An array's elements, or the values of an object's members.
  Iterator begin() const { return {this + 1, is_object()}; }
  Iterator end() const { return {After(), is_object()}; }
  bool empty() const { return begin() == end(); }
  // It counts them.
  size_t size() const;
  // Only for a member's value: its key, a string.
  const JsonValue& key() const { return this[-1]; }

  const Place& place() const { return place_; }
  // Such as cluster[0].cluster_nodes[1].port; empty for the root. A key has its value's path.
  std::string Path() const;
  // For a message: a scalar as written, "an array" or "an object".
  std::string Describe() const;

 private:
  friend class JsonTreeBuilder;

  const JsonValue* After() const { return this + 1 + (is_scalar() ? 0 : size_); }

  // A tree is one array in file order, in which a member is its key and then its value.
  const char* text_ = nullptr;
  // Bytes of text, or the entries inside.
  uint32_t size_ = 0;
  // How far back the parent lies; 0 for the root.
  uint32_t parent_distance_ = 0;
  Place place_;
  // Among the parent's entries, so even for a key.
  uint32_t index_ : 24 = 0;
  Type type_ : 8 = Type::kNull;
};

class JsonTree {
 public:
  // Reads the report's text, which may be lenient JSON (see lenient.h). After a syntax error, or
  // past a limit, there is no tree and the report holds that error alone.
  static std::optional<JsonTree> Parse(Report& report);

  JsonTree(JsonTree&&) = default;
  JsonTree& operator=(JsonTree&&) = default;

  const JsonValue& root() const { return values_.front(); }

 private:
  JsonTree() = default;

  // The values point into it.
  std::vector<char> strings_;
  std::vector<JsonValue> values_;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_JSON_H_
