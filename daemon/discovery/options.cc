#include "daemon/discovery/options.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/reader.h"
#include "config/text.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxMembers = 32;
constexpr size_t kMaxPrefixBytes = 255;
constexpr int kEtcdPort = 2379;

bool IsHostName(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

// Without a scheme, it is https if `has_secrets`.
absl::StatusOr<EtcdOptions::Member> ParseMember(absl::string_view url, bool has_secrets) {
  if (absl::StrContains(url, '@')) {
    return absl::InvalidArgumentError(
        "--etcd takes no user name or password; use --etcd-cert and --etcd-key");
  }
  const std::string lower = absl::AsciiStrToLower(config::Trim(url));
  absl::string_view host = absl::StripSuffix(lower, "/");
  const bool tls = absl::ConsumePrefix(&host, "https://") ||
                   (!absl::ConsumePrefix(&host, "http://") && has_secrets);
  int port = kEtcdPort;
  if (const size_t colon = host.rfind(':'); colon != host.npos && !absl::EndsWith(host, "]")) {
    if (!absl::SimpleAtoi(host.substr(colon + 1), &port)) port = 0;
    host = host.substr(0, colon);
  }
  const std::optional<config::IpAddress> ip = config::IpAddress::Parse(host);
  const bool v6 = ip && absl::StartsWith(host, "[");
  if (port < 1 || port > UINT16_MAX || !(v6 || IsHostName(host))) {
    return absl::InvalidArgumentError(
        absl::StrCat("--etcd takes URLs such as http://10.0.0.5:2379 or https://etcd.example:2379, "
                     "with commas between them, not ",
                     base::Quote(url)));
  }
  const char* const resolver = v6 ? "ipv6:" : ip ? "ipv4:" : "dns:///";
  return EtcdOptions::Member{absl::StrCat(tls ? "https://" : "http://", host, ":", port),
                             absl::StrCat(resolver, host, ":", port)};
}

absl::StatusOr<std::string> ReadPemFile(absl::string_view flag, const std::string& path) {
  if (path.empty()) return "";
  config::Reading<std::string> bytes = config::LoadBytes(path);
  if (bytes.value && absl::StrContains(*bytes.value, "-----BEGIN ")) return *std::move(bytes.value);
  return absl::InvalidArgumentError(absl::StrCat(
      flag, " ", path, ": ", bytes.value ? "it is not in PEM form" : bytes.diagnostics[0].cause));
}

absl::Status CheckOwnNode(const Settings& settings) {
  if (!settings.config.empty() && settings.address) {
    return absl::InvalidArgumentError(
        absl::StrCat("--address and ", settings.config, " both describe this node; give only one"));
  }
  if (settings.config.empty() && !(settings.address && settings.node_id)) {
    return absl::InvalidArgumentError(
        "--etcd needs to know this node: give --address and --node-id, or --config");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<EtcdOptions> EtcdOptions::Of(const Settings& settings) {
  EtcdOptions options{.ca_file = settings.etcd_ca,
                      .certificate_file = settings.etcd_cert,
                      .key_file = settings.etcd_key,
                      .prefix = absl::StrCat(absl::StripSuffix(settings.etcd_prefix, "/"), "/"),
                      .lease = std::chrono::seconds(settings.etcd_lease)};
  const bool has_secrets = !options.ca_file.empty() || !options.certificate_file.empty();
  if (options.certificate_file.empty() != options.key_file.empty()) {
    return absl::InvalidArgumentError("--etcd-cert and --etcd-key go together");
  }
  if (settings.etcd.empty()) {
    if (!has_secrets && !settings.address) return options;
    return absl::InvalidArgumentError("--address, --etcd-ca and --etcd-cert need --etcd");
  }
  if (settings.etcd_prefix.size() > kMaxPrefixBytes ||
      !std::ranges::all_of(options.prefix, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrCat("--etcd-prefix takes up to ", kMaxPrefixBytes,
                                                   " ASCII characters without blanks"));
  }

  size_t secure = 0;
  for (const absl::string_view url : absl::StrSplit(settings.etcd, ',', absl::SkipWhitespace())) {
    ASSIGN_OR_RETURN(Member member, ParseMember(url, has_secrets));
    if (absl::StartsWith(member.url, "https:")) ++secure;
    options.members.push_back(std::move(member));
  }
  if (options.members.empty() || options.members.size() > kMaxMembers) {
    return absl::InvalidArgumentError(absl::StrCat("--etcd takes 1 to ", kMaxMembers, " URLs"));
  }
  options.tls = has_secrets || secure > 0;
  if (options.tls && secure != options.members.size()) {
    return absl::InvalidArgumentError(
        "--etcd has an http URL beside an https one or a certificate; make them all https");
  }
  RETURN_IF_ERROR(options.ReadSecrets().status());
  RETURN_IF_ERROR(CheckOwnNode(settings));
  return options;
}

absl::StatusOr<std::optional<EtcdClient::Secrets>> EtcdOptions::ReadSecrets() const {
  if (!tls) return std::nullopt;
  EtcdClient::Secrets secrets;
  ASSIGN_OR_RETURN(secrets.ca, ReadPemFile("--etcd-ca", ca_file));
  ASSIGN_OR_RETURN(secrets.certificate, ReadPemFile("--etcd-cert", certificate_file));
  ASSIGN_OR_RETURN(secrets.key, ReadPemFile("--etcd-key", key_file));
  return secrets;
}

}  // namespace npulink::daemon
