// Writes JSON through RapidJSON, with its nesting shown by the code that writes it.

#ifndef NPULINK_CONFIG_JSON_OUTPUT_H_
#define NPULINK_CONFIG_JSON_OUTPUT_H_

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace npulink::config {

// The outermost object is already open. An empty key makes an element of the array that is open.
class JsonOutput {
 public:
  JsonOutput() {
    writer_.SetIndent(' ', 2);
    writer_.StartObject();
  }

  void Text(absl::string_view key, absl::string_view value) {
    WriteKey(key);
    writer_.String(value.data(), value.size());
  }
  void Number(absl::string_view key, int64_t value) {
    WriteKey(key);
    writer_.Int64(value);
  }
  // The text is a number, or true, false or null.
  void Raw(absl::string_view key, absl::string_view text) {
    WriteKey(key);
    writer_.RawValue(text.data(), text.size(), rapidjson::kNumberType);
  }
  template <typename WriteMembers>
  void Object(absl::string_view key, WriteMembers write) {
    WriteKey(key);
    writer_.StartObject();
    write();
    writer_.EndObject();
  }
  template <typename WriteElements>
  void Array(absl::string_view key, WriteElements write) {
    WriteKey(key);
    writer_.StartArray();
    write();
    writer_.EndArray();
  }
  // An array with an object for each of `values`.
  template <typename Values, typename WriteMembers>
  void Objects(absl::string_view key, const Values& values, WriteMembers write) {
    Array(key, [&] {
      for (const auto& value : values) Object("", [&] { write(value); });
    });
  }

  std::string Finish() {
    writer_.EndObject();
    return std::string(text_.GetString(), text_.GetSize()) + '\n';
  }

 private:
  void WriteKey(absl::string_view key) {
    if (!key.empty()) writer_.Key(key.data(), key.size());
  }

  rapidjson::StringBuffer text_;
  rapidjson::PrettyWriter<rapidjson::StringBuffer> writer_{text_};
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_JSON_OUTPUT_H_
