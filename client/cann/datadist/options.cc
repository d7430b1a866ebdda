#include "client/cann/datadist/options.h"

#include <netinet/in.h>

#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cann/common/option_text.h"
#include "client/cann/hixl/options.h"
#include "hixl/hixl_types.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::datadist {
namespace {

using cann::BadOption;
using cann::IsAddress;
using cann::IsHost;
using cann::ParseDigits;
using cann::View;

std::optional<absl::string_view> Find(const Options& options, const char* key) {
  const auto found = options.find(key);
  if (found == options.end()) return std::nullopt;
  return View(found->second);
}

template <typename Number>
absl::StatusOr<Number> NumberOption(const Options& options, const char* key, Number absent) {
  const std::optional<absl::string_view> text = Find(options, key);
  if (!text) return absent;
  if (const std::optional<Number> number = ParseDigits<Number>(*text)) return *number;
  return BadOption(key, *text,
                   absl::StrCat("a number from 0 to ", std::numeric_limits<Number>::max()));
}

// Of a list, the first device is used.
absl::StatusOr<int> ParseDevice(const Options& options) {
  const char* const key = llm_datadist::OPTION_DEVICE_ID;
  const std::optional<absl::string_view> text = Find(options, key);
  if (!text) return absl::InvalidArgumentError(absl::StrCat("option ", key, " is missing"));
  int first = -1;
  for (const absl::string_view item : absl::StrSplit(*text, ';')) {
    const std::optional<int> device = ParseDigits<int>(item);
    if (!device) return BadOption(key, *text, "a device's number");
    if (first < 0) first = *device;
  }
  return first;
}

// They have no effect, but the vendor hands them to HIXL, which may refuse them.
absl::Status CheckResources(const Options& options, LinkStyle style) {
  Options handed;
  const auto hand = [&](const char* key, const char* hixl_key) {
    if (const auto found = options.find(key); found != options.end())
      handed[hixl_key] = found->second;
  };
  hand(llm_datadist::OPTION_LOCAL_COMM_RES, ::hixl::OPTION_LOCAL_COMM_RES);
  if (style == LinkStyle::kOnePerEnd)
    hand(llm_datadist::OPTION_GLOBAL_RESOURCE_CONFIG, ::hixl::OPTION_GLOBAL_RESOURCE_CONFIG);
  return hixl::ParseSettings("0.0.0.0", handed).status();
}

absl::StatusOr<LinkStyle> ParseLinkStyle(const Options& options) {
  const char* const key = llm_datadist::OPTION_TRANSFER_BACKEND;
  const std::optional<absl::string_view> backend = Find(options, key);
  if (!backend) return LinkStyle::kShared;
  if (*backend != "hixl") return BadOption(key, *backend, "hixl, or absent");
  if (Find(options, llm_datadist::OPTION_LISTEN_IP_INFO)) return LinkStyle::kOnePerEnd;
  return absl::InvalidArgumentError(
      absl::StrCat("the hixl backend needs option ", llm_datadist::OPTION_LISTEN_IP_INFO));
}

}  // namespace

absl::StatusOr<Settings> ParseSettings(uint64_t cluster_id, const Options& options) {
  Settings settings{.endpoint = {.cluster_id = cluster_id, .last_piece_wins = true}};
  ASSIGN_OR_RETURN(settings.endpoint.device, ParseDevice(options));
  ASSIGN_OR_RETURN(settings.endpoint.name, ParseListenName(options));
  ASSIGN_OR_RETURN(settings.link_style, ParseLinkStyle(options));
  RETURN_IF_ERROR(CheckResources(options, settings.link_style));
  ASSIGN_OR_RETURN(const int32_t timeout_ms,
                   NumberOption(options, llm_datadist::OPTION_SYNC_CACHE_WAIT_TIME,
                                static_cast<int32_t>(settings.transfer_timeout.count())));
  settings.transfer_timeout = std::chrono::milliseconds(timeout_ms);
  for (const char* unused : {"llm.RdmaTrafficClass", "llm.RdmaServiceLevel"}) {
    RETURN_IF_ERROR(NumberOption<uint32_t>(options, unused, 0).status());
  }
  return settings;
}

absl::StatusOr<std::string> ParseListenName(const Options& options) {
  const char* const key = llm_datadist::OPTION_LISTEN_IP_INFO;
  const std::optional<absl::string_view> text = Find(options, key);
  if (!text) return std::string();
  if (const size_t colon = text->rfind(':'); colon != absl::string_view::npos) {
    const absl::string_view host = text->substr(0, colon);
    const std::optional<uint16_t> port = ParseDigits<uint16_t>(text->substr(colon + 1));
    if (IsHost(host) && port) return absl::StrCat(host, ":", *port);
  }
  return BadOption(key, *text, "ip:port or [ipv6]:port, with a numeric address");
}

absl::StatusOr<std::string> NameOf(const llm_datadist::IpInfo& address) {
  const absl::string_view ip = View(address.ip);
  if (IsHost(ip)) return absl::StrCat(ip, ":", address.port);
  if (IsAddress(AF_INET6, ip)) return absl::StrCat("[", ip, "]:", address.port);
  return absl::InvalidArgumentError(
      absl::StrCat(base::Quote(ip), " is not a numeric IPv4 or IPv6 address"));
}

}  // namespace npulink::datadist
