#include "proto/base/host_names.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/base/status_macros.h"

namespace npulink::base {

bool IsHostName(absl::string_view text) {
  constexpr size_t kMaxNameBytes = 253;
  if (text.size() > kMaxNameBytes) return false;
  const std::vector<absl::string_view> labels = absl::StrSplit(absl::StripSuffix(text, "."), '.');
  const auto is_label = [](absl::string_view label) {
    return !label.empty() && label.front() != '-' &&
           std::ranges::all_of(label, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
  };
  // No top-level domain looks like the end of an address, or of a placeholder for one.
  return std::ranges::all_of(labels, is_label) &&
         labels.back().find_first_not_of("0123456789xX") != absl::string_view::npos;
}

absl::StatusOr<std::string> ResolveHost(absl::string_view text) {
  const std::string name(text);
  if (!IsHostName(name)) return name;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first); error != 0) {
    return absl::Status(
        error == EAI_AGAIN ? absl::StatusCode::kUnavailable : absl::StatusCode::kInvalidArgument,
        absl::StrCat("cannot look up the host ", name, " (", gai_strerror(error),
                     "); add it to DNS or /etc/hosts, or give its IP address"));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
  std::set<std::tuple<bool, bool, std::string>> ranked;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> numeric{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric.data(), numeric.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string address = numeric.data();
    ranked.emplace(absl::StartsWith(address, "127.") || address == "::1",
                   entry->ai_family != AF_INET, address);
  }
  return std::get<std::string>(*ranked.begin());
}

absl::StatusOr<std::string> ResolveHostPort(absl::string_view text) {
  const size_t colon = text.find(':');
  // With several colons it is an IPv6 address, whose first group may look like a name.
  if (colon == absl::string_view::npos || colon != text.rfind(':')) return std::string(text);
  ASSIGN_OR_RETURN(const std::string host, ResolveHost(text.substr(0, colon)));
  const bool is_v6 = absl::StrContains(host, ':');
  return absl::StrCat(is_v6 ? "[" : "", host, is_v6 ? "]" : "", text.substr(colon));
}

}  // namespace npulink::base
