#include "config/address.h"

#include <string>
#include <utility>

#include "tests/support/testing.h"

namespace npulink::config {
namespace {

using Catch::Matchers::Contains;

IpAddress Ip(const std::string& text) {
  const std::optional<IpAddress> address = IpAddress::Parse(text);
  REQUIRE(address.has_value());
  return address.value_or(IpAddress());
}

TEST_CASE("Each spelling of an address has one canonical form") {
  const auto [text, canonical] = GENERATE(table<std::string, std::string>({
      {"192.0.2.1", "192.0.2.1"},
      {"2001:DB8:0:0:0:0:0:1", "2001:db8::1"},
      {"[2001:db8::1]", "2001:db8::1"},
      {"::ffff:192.0.2.1", "192.0.2.1"},
      {"[::ffff:c000:201]", "192.0.2.1"},
      {"[0000:0000:0000:0000:0000:ffff:192.100.200.100]", "192.100.200.100"},
  }));
  CHECK(Ip(text).ToString() == canonical);
  CHECK(Ip(text) == Ip(canonical));
  CHECK(Ip(text).is_v6() == (canonical.find(':') != std::string::npos));
}

TEST_CASE("Only a numeric address is an address") {
  const std::string text =
      GENERATE(as<std::string>(), "", "[", "[]", "localhost", "xx.xx.xx.xx", "192.0.2",
               "192.0.2.256", "192.0.2.010", " 192.0.2.1", "192.0.2.1/24", "[192.0.2.1]", "[::1",
               "fe80::1%eth0", std::string("192.0.2.1\0x", 11), std::string(1000, '1'));
  CAPTURE(text);
  CHECK_FALSE(IpAddress::Parse(text).has_value());
}

TEST_CASE("Addresses of different families differ although their bytes agree") {
  CHECK(Ip("0.0.0.0") != Ip("::"));
  CHECK(Ip("127.0.0.1") != Ip("7f00:1::"));
}

TEST_CASE("Wildcard, loopback and foreign addresses are told apart") {
  const auto [text, wildcard, loopback] = GENERATE(table<std::string, bool, bool>({
      {"0.0.0.0", true, false},
      {"::", true, false},
      {"127.0.0.1", false, true},
      {"127.200.0.9", false, true},
      {"::1", false, true},
      {"::ffff:127.0.0.2", false, true},
      {"7f00:1::", false, false},
      {"203.0.113.77", false, false},
  }));
  CAPTURE(text);
  CHECK(Ip(text).is_wildcard() == wildcard);
  CHECK(Ip(text).is_loopback() == loopback);
  CHECK(Ip(text).IsOnThisHost() == loopback);
}

TEST_CASE("A host and port prints in the form that it is read in") {
  const auto [text, canonical] = GENERATE(table<std::string, std::string>({
      {"192.0.2.1:1", "192.0.2.1:1"},
      {"[2001:DB8::0:1]:65535", "[2001:db8::1]:65535"},
      {"[::ffff:192.0.2.1]:2509", "192.0.2.1:2509"},
  }));
  CHECK(test::Unwrap(HostPort::Parse(text)).ToString() == canonical);
}

TEST_CASE("A bad host and port is quoted with what was expected") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"", "ip:port"},
      {"192.0.2.1", "ip:port"},
      {"localhost:80", "numeric"},
      {":80", "ip:port"},
      {"::1:80", "[ipv6]:port"},
      {"[::1]", "[ipv6]:port"},
      {"192.0.2.1:", "1..65535"},
      {"192.0.2.1:0", "1..65535"},
      {"192.0.2.1:65536", "1..65535"},
      {"192.0.2.1:-1", "1..65535"},
      {"192.0.2.1:+80", "1..65535"},
      {"192.0.2.1:80 ", "1..65535"},
  }));
  const absl::Status status = HostPort::Parse(text).status();
  CHECK(status.code() == absl::StatusCode::kInvalidArgument);
  CHECK_THAT(std::string(status.message()), Contains('"' + text + '"') && Contains(expected));
}

TEST_CASE("The quoted text is short and holds no control character") {
  const std::string message(
      HostPort::Parse("\x1b[2J\n" + std::string(9999, 'x')).status().message());
  CHECK(message.size() < 200);
  CHECK(message.find_first_of("\x1b\n") == std::string::npos);
}

TEST_CASE("A network holds the addresses that share its prefix") {
  const auto [network, inside, outside] = GENERATE(table<std::string, std::string, std::string>({
      {"10.1.2.3/8", "10.255.0.1", "11.1.2.3"},
      {"192.0.2.64/27", "192.0.2.95", "192.0.2.96"},
      {"192.0.2.7", "::ffff:192.0.2.7", "192.0.2.6"},
      {"0.0.0.0/0", "203.0.113.9", "::1"},
      {"fd00::/9", "fd7f::1", "fd80::1"},
  }));
  CHECK(IpNetwork::Parse(network).value().Contains(Ip(inside)));
  CHECK_FALSE(IpNetwork::Parse(network).value().Contains(Ip(outside)));
  for (const char* bad : {"", "/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10/8", "::/129"}) {
    CHECK_FALSE(IpNetwork::Parse(bad).has_value());
  }
}

}  // namespace
}  // namespace npulink::config
