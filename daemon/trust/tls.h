// A node's certificate, its key and the CA, as read and checked at one moment.

#ifndef NPULINK_DAEMON_TRUST_TLS_H_
#define NPULINK_DAEMON_TRUST_TLS_H_

#include <openssl/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "config/address.h"

namespace npulink::daemon {

struct Settings;

struct FreeTls {
  void operator()(SSL_CTX* context) const;
  void operator()(SSL* session) const;
};
// One connection's state. It may outlive the Tls that made it.
using TlsSession = std::unique_ptr<SSL, FreeTls>;

class Tls {
 public:
  // Null if TLS is off. The certificate must name `own`. An error names the file at fault.
  static absl::StatusOr<std::shared_ptr<const Tls>> Load(
      const Settings& settings, const std::optional<config::HostPort>& own);

  // Of the certificate or of one above it, whichever comes first.
  absl::Time expiry() const { return expiry_; }

  // Both demand a certificate from the CA. That of the daemon called must name `callee`.
  absl::StatusOr<TlsSession> Answer(int socket) const;
  absl::StatusOr<TlsSession> Call(int socket, const config::IpAddress& callee) const;

 private:
  struct Files {
    std::string ca;
    std::string certificate;
    std::string key;
  };

  Tls() = default;

  absl::Status Read(const Files& files);
  absl::Status Verify(const Files& files, int purpose);

  std::unique_ptr<SSL_CTX, FreeTls> context_;
  absl::Time expiry_ = absl::InfiniteFuture();
};

// The addresses that the other end's certificate names, once the handshake is over.
std::vector<config::IpAddress> CertifiedAddresses(const SSL& session);

// Why the session's last call, on this thread, ended in SSL_ERROR_SSL. "It" is the other daemon.
std::string ExplainTlsFailure(const SSL& session);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRUST_TLS_H_
