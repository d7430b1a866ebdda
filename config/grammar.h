// The small languages inside the values of numa_config.json: lists, rates, sizes, ports, addresses
// and pairs. The Read functions report as those of fields.h do.

#ifndef NPULINK_CONFIG_GRAMMAR_H_
#define NPULINK_CONFIG_GRAMMAR_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "config/cluster.h"
#include "config/json.h"
#include "config/report.h"

namespace npulink::config {

// NAME or NAME:amount.
struct Term {
  // In upper case.
  std::string name;
  std::optional<absl::string_view> amount;
};
std::optional<Term> ReadTerm(Report& report, const JsonValue* value);
// "[A,B:1]", with or without the brackets, or an array of strings.
std::optional<std::vector<Term>> ReadList(Report& report, const JsonValue* value);

struct Amount {
  uint64_t value = 0;
  std::string canonical;
};
// In bits a second, from such as "200Gb" or "25 GB/s".
std::optional<Amount> ParseBandwidth(absl::string_view text);
// In bytes, from such as "64GB" or "64 GiB".
std::optional<Amount> ParseSize(absl::string_view text);

// By any of its names, in upper case.
std::optional<Medium> MediumNamed(absl::string_view name);
// An unreadable amount is a warning about `at`.
Rate RateOf(Report& report, const JsonValue& at, Medium medium, const Term& term);

std::optional<Resource> ReadResource(Report& report, const JsonValue* value);

// Sorted and disjoint; empty if none is given.
std::vector<PortRange> ReadPorts(Report& report, const JsonValue* value);

// A card's port is no host, so it has no name.
enum class Holder : uint8_t { kHost, kCard };
// Nothing for an empty string.
std::optional<Address> ReadAddress(Report& report, const JsonValue* value,
                                   Holder holder = Holder::kHost);

struct PlacedId {
  int id = 0;
  const JsonValue* at = nullptr;
};
// An array, flattened.
std::vector<PlacedId> ReadIds(Report& report, const JsonValue* value);

struct PlacedPair {
  PlacedId first;
  PlacedId second;
  const JsonValue* at = nullptr;
  // Whether it is an object that has unknown keys too.
  bool annotated = false;
};
std::vector<PlacedPair> ReadPairs(Report& report, const JsonValue* value);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_GRAMMAR_H_
