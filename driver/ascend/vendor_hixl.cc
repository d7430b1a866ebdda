#include "driver/ascend/vendor_hixl.h"

#include <arpa/inet.h>

#include "absl/strings/str_cat.h"

namespace npulink::driver {

absl::StatusOr<VendorHixl> VendorHixl::Load(const VendorAcl& acl) {
  // The full path keeps npulink's library of the same name out.
  const std::string path = acl.folder + "/libcann_hixl.so";
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's is per thread.
    return absl::FailedPreconditionError(absl::NullSafeStringView(dlerror()));
  }
  VendorHixl hixl{.library = library};
  if (hixl.create_server.function != nullptr) return hixl;
  return absl::FailedPreconditionError(absl::StrCat(
      path, " lacks HixlCSServerCreate; an A2 or A3 needs CANN 9.1, and a 950 needs 9.0"));
}

absl::StatusOr<VendorHixl::Endpoint> VendorHixl::EndpointOf(int physical_id,
                                                            const std::string& ip) {
  Endpoint endpoint{.physical_id = static_cast<uint32_t>(physical_id)};
  if (inet_pton(AF_INET, ip.c_str(), endpoint.address.data()) == 1) return endpoint;
  endpoint.address_type = 1;
  if (inet_pton(AF_INET6, ip.c_str(), endpoint.address.data()) == 1) return endpoint;
  return absl::FailedPreconditionError(absl::StrCat(
      "card ", physical_id, " has no address in the cluster description or in /etc/hccn.conf"));
}

}  // namespace npulink::driver
