// Numeric network addresses. Only HostPort::Resolve looks a name up.

#ifndef NPULINK_CONFIG_ADDRESS_H_
#define NPULINK_CONFIG_ADDRESS_H_

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::config {

class IpAddress {
 public:
  // Dotted IPv4, or IPv6 with or without brackets. An IPv4-mapped address becomes IPv4.
  static std::optional<IpAddress> Parse(absl::string_view text);

  bool is_v6() const { return v6_; }
  // 0.0.0.0 or ::
  bool is_wildcard() const;
  bool is_loopback() const;
  // Whether it is a loopback address or that of one of this host's interfaces.
  bool IsOnThisHost() const;
  // 4 or 16, in network order.
  std::span<const uint8_t> bytes() const { return {bytes_.data(), v6_ ? size_t{16} : 4}; }
  // The canonical spelling, without brackets.
  std::string ToString() const;

  auto operator<=>(const IpAddress&) const = default;

 private:
  bool v6_ = false;
  std::array<uint8_t, 16> bytes_{};
};

struct IpNetwork {
  // `ip/bits`, or an address alone. The address's bits past the prefix are ignored.
  static std::optional<IpNetwork> Parse(absl::string_view text);
  static std::vector<IpNetwork> Loopback();

  bool Contains(const IpAddress& ip) const;

  IpAddress address;
  size_t prefix_bits = 0;
};

struct HostPort {
  // `ip:port` or `[ipv6]:port`. The error quotes the text and says what is expected.
  static absl::StatusOr<HostPort> Parse(absl::string_view text);
  // This also takes a host name, and may block to look it up. With `default_port`, the port may be
  // left out.
  static absl::StatusOr<HostPort> Resolve(absl::string_view text, uint16_t default_port = 0);

  std::string ToString() const;

  auto operator<=>(const HostPort&) const = default;

  IpAddress ip;
  uint16_t port = 0;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_ADDRESS_H_
