// A node's certificate, its key and the CA.

#ifndef NPULINK_DAEMON_SECURITY_CERTIFICATES_H_
#define NPULINK_DAEMON_SECURITY_CERTIFICATES_H_

#include <openssl/x509.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "config/address.h"

namespace npulink::daemon {

struct Settings;

// Reads and checks the files, and gives the ExpiryOf the node's chain. The certificate must name
// `own`. An error names the file at fault.
absl::StatusOr<absl::Time> LoadCertificates(SSL_CTX& context, const Settings& settings,
                                            const std::optional<config::HostPort>& own);

std::vector<config::IpAddress> AddressesIn(const X509* certificate);
// The result is when the first of them expires.
absl::Time ExpiryOf(const STACK_OF(X509) * chain);

// OpenSSL's words for this thread's last error, which it then forgets.
std::string TakeTlsError();

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_CERTIFICATES_H_
