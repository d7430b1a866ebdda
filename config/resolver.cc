#include "config/resolver.h"

#include <chrono>

#include "proto/base/host_names.h"

namespace npulink::config {

std::vector<Diagnostic> Resolver::Resolve(Description& description, const std::string& file) {
  // Each look-up may take seconds to fail, and a file may have thousands of names.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  std::vector<Diagnostic> warnings;
  const auto resolve = [&](Address& address) {
    if (!base::IsHostName(address.text)) return;
    absl::StatusOr<std::string> found =
        std::chrono::steady_clock::now() < deadline
            ? base::ResolveHost(address.text)
            : absl::UnavailableError("the name service is too slow, so " + address.text +
                                     " was not looked up");
    if (found.ok()) {
      known_[address.text] = *found;
    } else {
      warnings.push_back({.severity = Diagnostic::Severity::kWarning,
                          .file = file,
                          .position = address.position,
                          .cause = std::string(found.status().message())});
      if (!absl::IsUnavailable(found.status())) known_.erase(address.text);
    }
    if (const auto known = known_.find(address.text); known != known_.end())
      address.ip = IpAddress::Parse(known->second);
  };
  for (Node& node : description.nodes) {
    resolve(node.address);
    for (Address& nic : node.host_nics) resolve(nic);
  }
  return warnings;
}

}  // namespace npulink::config
