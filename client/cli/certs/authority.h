// A certificate authority in a folder: ca.pem, ca.key, and a folder for each node that the daemon
// takes as --tls-dir. No file is ever overwritten.

#ifndef NPULINK_CLIENT_CLI_CERTS_AUTHORITY_H_
#define NPULINK_CLIENT_CLI_CERTS_AUTHORITY_H_

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "config/address.h"

namespace npulink::cli {

struct Issued {
  // An address, or "CA".
  std::string holder;
  std::string folder;
  bool is_new = false;
};

class Authority {
 public:
  // How long a new one lasts.
  static constexpr int kDays = 3650;

  // The one that is in the folder, or else a new one.
  static absl::StatusOr<Authority> In(const std::string& folder);

  const Issued& own() const { return own_; }
  // Leaves a node that has its folder as it is.
  absl::StatusOr<Issued> Certify(const config::IpAddress& ip, int days) const;

 private:
  Authority() = default;

  absl::Status Create();
  absl::Status Read();

  Issued own_;
  std::shared_ptr<X509> certificate_;
  std::shared_ptr<EVP_PKEY> key_;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CERTS_AUTHORITY_H_
