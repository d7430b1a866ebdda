#include "client/cli/command.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace npulink::cli {

absl::StatusOr<uint64_t> Arguments::Number(const std::string& name, uint64_t least,
                                           uint64_t most) const {
  uint64_t number = 0;
  if (absl::SimpleAtoi(Text(name), &number) && number >= least && number <= most) return number;
  return Refuse(name, absl::StrCat("a whole number from ", least, " to ", most));
}

absl::Status Arguments::Refuse(const std::string& name, const std::string& expected) const {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be ", expected, ", not '", Text(name), "'"));
}

std::map<std::string, Command>& Registration::commands() {
  static std::map<std::string, Command> commands;
  return commands;
}

}  // namespace npulink::cli
