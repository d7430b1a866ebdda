#include "config/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

// Enough of a bad address to recognise it by.
constexpr size_t kMaxQuotedBytes = 80;

std::string AddressText(int family, const void* bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, bytes, text.data(), text.size());
  return text.data();
}

std::optional<IpAddress> AddressOf(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  switch (address->sa_family) {
    case AF_INET:
      return IpAddress::Parse(
          AddressText(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr));
    case AF_INET6:
      return IpAddress::Parse(
          AddressText(AF_INET6, &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr));
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<IpAddress> IpAddress::Parse(absl::string_view text) {
  const bool bracketed = absl::StartsWith(text, "[") && absl::EndsWith(text, "]");
  if (bracketed) text = text.substr(1, text.size() - 2);
  // inet_pton would stop at a NUL and take what stands before it.
  if (text.size() >= INET6_ADDRSTRLEN || absl::StrContains(text, '\0')) return std::nullopt;
  const std::string terminated(text);

  IpAddress address;
  if (!bracketed && inet_pton(AF_INET, terminated.c_str(), address.bytes_.data()) == 1) {
    return address;
  }
  in6_addr v6{};
  if (inet_pton(AF_INET6, terminated.c_str(), &v6) != 1) return std::nullopt;
  address.v6_ = !IN6_IS_ADDR_V4MAPPED(&v6);
  std::copy(std::begin(v6.s6_addr) + (address.v6_ ? 0 : 12), std::end(v6.s6_addr),
            address.bytes_.begin());
  return address;
}

bool IpAddress::is_wildcard() const { return bytes_ == decltype(bytes_){}; }

bool IpAddress::is_loopback() const {
  if (!v6_) return bytes_[0] == IN_LOOPBACKNET;
  return std::equal(bytes_.begin(), bytes_.end(), std::begin(in6addr_loopback.s6_addr));
}

bool IpAddress::IsOnThisHost() const {
  if (is_loopback()) return true;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, &freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (AddressOf(entry->ifa_addr) == *this) return true;
  }
  return false;
}

std::string IpAddress::ToString() const {
  return AddressText(v6_ ? AF_INET6 : AF_INET, bytes_.data());
}

std::optional<IpNetwork> IpNetwork::Parse(absl::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<IpAddress> ip = IpAddress::Parse(text.substr(0, slash));
  if (!ip) return std::nullopt;
  const size_t all = CHAR_BIT * ip->bytes().size();
  size_t bits = all;
  if (slash != absl::string_view::npos && !absl::SimpleAtoi(text.substr(slash + 1), &bits)) {
    return std::nullopt;
  }
  return bits <= all ? std::optional(IpNetwork{*ip, bits}) : std::nullopt;
}

std::vector<IpNetwork> IpNetwork::Loopback() {
  return {Parse("127.0.0.0/8").value(), Parse("::1").value()};
}

bool IpNetwork::Contains(const IpAddress& ip) const {
  if (ip.is_v6() != address.is_v6()) return false;
  for (size_t bit = 0; bit < prefix_bits; ++bit) {
    const int difference = ip.bytes()[bit / CHAR_BIT] ^ address.bytes()[bit / CHAR_BIT];
    if ((difference & (0x80 >> bit % CHAR_BIT)) != 0) return false;
  }
  return true;
}

absl::StatusOr<HostPort> HostPort::Parse(absl::string_view text) {
  const auto refuse = [text](absl::string_view expected) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", base::Printable(text.substr(0, kMaxQuotedBytes)),
        text.size() > kMaxQuotedBytes ? "..." : "", "\" is not an address: expected ", expected));
  };
  const size_t colon = text.rfind(':');
  const absl::string_view host = text.substr(0, colon);
  const std::optional<IpAddress> ip = IpAddress::Parse(host);
  // Without brackets, the last group of an IPv6 address could be taken for the port.
  const bool ambiguous = absl::StrContains(host, ':') && !absl::StartsWith(host, "[");
  if (colon == absl::string_view::npos || !ip || ambiguous) {
    return refuse("ip:port or [ipv6]:port, with a numeric ip");
  }

  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
  if (error != std::errc() || end != text.end() || port == 0) return refuse("a port in 1..65535");
  return HostPort{.ip = *ip, .port = port};
}

absl::StatusOr<HostPort> HostPort::Resolve(absl::string_view text, uint16_t default_port) {
  if (default_port != 0) {
    ASSIGN_OR_RETURN(const std::string host, base::ResolveHost(text));
    if (const std::optional<IpAddress> ip = IpAddress::Parse(host))
      return HostPort{*ip, default_port};
  }
  ASSIGN_OR_RETURN(const std::string numeric, base::ResolveHostPort(text));
  return Parse(numeric);
}

std::string HostPort::ToString() const {
  return ip.is_v6() ? absl::StrCat("[", ip.ToString(), "]:", port)
                    : absl::StrCat(ip.ToString(), ":", port);
}

}  // namespace npulink::config
