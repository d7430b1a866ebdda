// Runs `npulink config` and reads what it prints.

#ifndef NPULINK_TESTS_INTEGRATION_CONFIG_CLI_H_
#define NPULINK_TESTS_INTEGRATION_CONFIG_CLI_H_

#include <rapidjson/document.h>
#include <rapidjson/pointer.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

namespace npulink::test {

using Catch::Matchers::Contains;
using Catch::Matchers::StartsWith;

inline Finished Config(int exit_code, std::vector<std::string> arguments,
                       const Environment& environment = {{"LC_ALL", "C.UTF-8"}}) {
  arguments.insert(arguments.begin(), {ProgramPath("npulink"), "config"});
  Finished finished = Run(arguments, environment);
  CAPTURE(arguments, finished);
  REQUIRE(finished.exit_code == exit_code);
  return finished;
}

class Json {
 public:
  explicit Json(const std::string& text) {
    CAPTURE(text);
    REQUIRE_FALSE(json_.Parse<rapidjson::kParseValidateEncodingFlag>(text.c_str()).HasParseError());
  }

  // The string or integer at a JSON pointer, the size of an array, "null" or "absent".
  std::string operator[](const std::string& pointer) const {
    const rapidjson::Value* const value = rapidjson::Pointer(pointer.c_str()).Get(json_);
    if (value == nullptr) return "absent";
    if (value->IsString()) return value->GetString();
    if (value->IsArray()) return absl::StrCat("array of ", value->Size());
    if (value->IsNull()) return "null";
    REQUIRE(value->IsInt64());
    return absl::StrCat(value->GetInt64());
  }

 private:
  rapidjson::Document json_;
};

inline std::string ExampleConfig(const std::string& name) {
  return SourcePath("config/examples/" + name + ".json");
}

// `from` must occur in `text`.
inline std::string Edited(const std::string& text, const std::string& from, const std::string& to) {
  REQUIRE_THAT(text, Contains(from));
  return absl::StrReplaceAll(text, {{from, to}});
}

inline Finished ValidateWithSchema(const std::vector<std::string>& files) {
  std::vector<std::string> command = {"/usr/bin/python3", "-m", "jsonschema"};
  for (const std::string& file : files) command.insert(command.end(), {"-i", file});
  command.push_back(SourcePath("config/numa_config.schema.json"));
  return Run(command);
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_CONFIG_CLI_H_
