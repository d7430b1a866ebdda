// How a command of `npulink` is declared. A new one is a file in commands/, listed in
// CMakeLists.txt, that holds:
//
//   const Registration kDrain({.name = "drain", .summary = "...", .run = Drain});

#ifndef NPULINK_CLIENT_CLI_COMMAND_H_
#define NPULINK_CLIENT_CLI_COMMAND_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"

namespace npulink::cli {

struct Parameter {
  // `--name`; or `NAME`, which is required and given by position; or `[NAME]`, which may be left
  // out.
  const char* name = "";
  // What the help calls an option's value. An option without one is a flag.
  const char* value = "";
  const char* help = "";
  // The value of an option that is not given.
  std::string preset;
};

inline Parameter JsonFlag() { return {"--json", "", "Print JSON"}; }
inline Parameter AlwaysJsonFlag() { return {"--json", "", "No effect: the output is always JSON"}; }
inline Parameter SocketOption() {
  return {"--socket", "PATH",
          "The daemon's socket (default: $NPULINK_SOCKET, else /run/npulink/npulink.sock)"};
}

// What the user gave for each parameter. Every refusal is kInvalidArgument.
class Arguments {
 public:
  explicit Arguments(std::map<std::string, std::string> values) : values_(std::move(values)) {}

  bool Flag(const std::string& name) const { return !Text(name).empty(); }
  const std::string& Text(const std::string& name) const { return values_.at(name); }
  absl::StatusOr<uint64_t> Number(const std::string& name, uint64_t least, uint64_t most) const;

  template <typename Value>
  absl::StatusOr<Value> Choice(const std::string& name,
                               std::initializer_list<std::pair<const char*, Value>> choices) const {
    std::string words;
    for (const auto& [word, value] : choices) {
      if (absl::EqualsIgnoreCase(Text(name), word)) return value;
      words.append(words.empty() ? "" : " or ").append(word);
    }
    return Refuse(name, words);
  }

 private:
  absl::Status Refuse(const std::string& name, const std::string& expected) const;

  std::map<std::string, std::string> values_;
};

struct Command {
  // With a space, as in "config check", it goes under the command that the first word names.
  std::string name;
  // Empty hides the command from the help.
  std::string summary;
  std::vector<Parameter> parameters;
  // kInvalidArgument makes the exit code 2, and any other error 1. Null if it only holds others.
  absl::Status (*run)(const Arguments& arguments) = nullptr;
};

// For objects at namespace scope.
class Registration {
 public:
  explicit Registration(const Command& command) { commands().emplace(command.name, command); }

  static std::map<std::string, Command>& commands();
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_COMMAND_H_
