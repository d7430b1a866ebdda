// The products that a daemon can answer as, and the vendor calls that each of them lacks.

#ifndef NPULINK_CONFIG_PRODUCT_H_
#define NPULINK_CONFIG_PRODUCT_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::config {

struct Product {
  // The error lists the known names.
  static absl::StatusOr<Product> Named(absl::string_view name);
  // That of real devices, or Any for a name that is not known. It borrows `soc_name`.
  static Product OfSoc(absl::string_view soc_name);
  // It offers every call.
  static Product Any();

  // For each call that it lacks, a message that names the call, the product and the way out.
  std::map<std::string, std::string> Refusals() const;

  absl::string_view name;
  // What aclrtGetSocName says.
  absl::string_view soc_name;
  // A bit for each call.
  uint8_t offers = 0;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_PRODUCT_H_
