#include "config/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace npulink::config {
namespace {

constexpr uint8_t kUnlink = 1;
constexpr uint8_t kChannelStatus = 2;
constexpr uint8_t kFailureMode = 4;
constexpr uint8_t kDefaultStreamMode = 8;

// Client libraries look their calls up by these names.
constexpr auto kCalls = std::to_array<std::pair<uint8_t, absl::string_view>>({
    {kUnlink, "UnlinkLlmClusters"},
    {kChannelStatus, "HcommChannelGetStatus"},
    {kFailureMode, "aclrtSetStreamFailureMode"},
    {kDefaultStreamMode, "aclrtSetStreamFailureMode on the default stream"},
});

constexpr auto kProducts = std::to_array<Product>({
    {"any", "Ascend910B1", kUnlink | kChannelStatus | kFailureMode | kDefaultStreamMode},
    {"atlas-350", "Ascend950PR_9579", kChannelStatus | kFailureMode | kDefaultStreamMode},
    {"a3", "Ascend910_9391", kUnlink | kFailureMode | kDefaultStreamMode},
    {"a2-inference", "Ascend910B4", kUnlink | kFailureMode | kDefaultStreamMode},
    {"a2-training", "Ascend910B1", kFailureMode | kDefaultStreamMode},
    {"200i-a2", "Ascend310B1", kFailureMode},
    {"inference", "Ascend310P3", kFailureMode},
    {"training", "Ascend910A", kFailureMode},
});

// The first prefix that fits counts. An A2's name does not say which server holds it, so it is
// taken for the one that offers more.
constexpr auto kSocFamilies = std::to_array<std::pair<absl::string_view, absl::string_view>>({
    {"Ascend950", "atlas-350"},
    {"Ascend350", "atlas-350"},
    {"Ascend910_93", "a3"},
    {"Ascend910B1", "a2-inference"},
    {"Ascend910B2", "a2-inference"},
    {"Ascend910B3", "a2-inference"},
    {"Ascend910B4", "a2-inference"},
    {"Ascend310B", "200i-a2"},
    {"Ascend310P", "inference"},
    {"Ascend910", "training"},
});

std::string NamesOffering(uint8_t calls) {
  std::string names;
  for (const Product& product : kProducts) {
    if ((product.offers & calls) != calls) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", product.name);
  }
  return names;
}

}  // namespace

Product Product::Any() { return kProducts.front(); }

absl::StatusOr<Product> Product::Named(absl::string_view name) {
  for (const Product& product : kProducts) {
    if (product.name == name) return product;
  }
  return absl::InvalidArgumentError(absl::StrCat("one of ", NamesOffering(0)));
}

Product Product::OfSoc(absl::string_view soc_name) {
  const auto* family = std::ranges::find_if(
      kSocFamilies, [&](const auto& entry) { return absl::StartsWith(soc_name, entry.first); });
  Product product = family == kSocFamilies.end() ? Any() : *Named(family->second);
  product.soc_name = soc_name;
  return product;
}

std::map<std::string, std::string> Product::Refusals() const {
  std::map<std::string, std::string> refusals;
  for (const auto& [bit, call] : kCalls) {
    if ((offers & bit) != 0) continue;
    refusals[std::string(call)] =
        absl::StrCat("the product ", name, " does not support ", call,
                     "; npulinkd offers it with --product ", NamesOffering(bit));
  }
  return refusals;
}

}  // namespace npulink::config
