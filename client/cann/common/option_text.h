// Reads the text of the C++ APIs' options and addresses.

#ifndef NPULINK_CLIENT_CANN_COMMON_OPTION_TEXT_H_
#define NPULINK_CLIENT_CANN_COMMON_OPTION_TEXT_H_

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "graph/ascend_string.h"
#include "proto/base/text.h"

namespace npulink::cann {

inline absl::string_view View(const ge::AscendString& text) {
  return {text.GetString(), text.GetLength()};
}

inline absl::Status BadOption(absl::string_view key, absl::string_view value,
                              absl::string_view expected) {
  return absl::InvalidArgumentError(
      absl::StrCat("option ", key, " is ", base::Quote(value), "; it must be ", expected));
}

// No sign and no space.
template <typename Number>
std::optional<Number> ParseDigits(absl::string_view text) {
  uint64_t number = 0;
  if (!std::all_of(text.begin(), text.end(), absl::ascii_isdigit) ||
      !absl::SimpleAtoi(text, &number) || number > std::numeric_limits<Number>::max()) {
    return std::nullopt;
  }
  return static_cast<Number>(number);
}

inline bool IsAddress(int family, absl::string_view text) {
  in6_addr parsed;
  return !absl::StrContains(text, '\0') &&
         inet_pton(family, std::string(text).c_str(), &parsed) == 1;
}

// Dotted IPv4, or IPv6 in brackets.
inline bool IsHost(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "[")) return IsAddress(AF_INET, text);
  return absl::ConsumeSuffix(&text, "]") && IsAddress(AF_INET6, text);
}

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_OPTION_TEXT_H_
