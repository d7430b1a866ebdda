// How this daemon and another prove themselves to each other: TLS 1.3, with the cluster key as its
// pre-shared key, or with certificates.

#ifndef NPULINK_DAEMON_SECURITY_TLS_H_
#define NPULINK_DAEMON_SECURITY_TLS_H_

#include <openssl/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/peer/proof.h"
#include "daemon/security/cluster_key.h"

namespace npulink::daemon {

struct Settings;

struct FreeTls {
  void operator()(SSL_CTX* context) const;
  void operator()(SSL* session) const;
};

// The node's credentials, as read and checked at one moment.
class Tls {
 public:
  enum class Occasion : uint8_t { kCheck, kStart, kReload };

  // `own` is where the daemon takes calls. Only a start makes a missing key file. An error names
  // the file at fault.
  static absl::StatusOr<std::shared_ptr<const Tls>> Load(const Settings& settings,
                                                         const std::optional<config::HostPort>& own,
                                                         Occasion occasion);
  // This serves --make-key. It does nothing if the settings name certificates.
  static absl::Status MakeKey(const Settings& settings);

  bool uses_certificates() const { return keys_.empty(); }
  // Of the certificate or of one above it, whichever comes first.
  absl::Time expiry() const { return expiry_; }
  // It is empty with certificates, and if the key is only in memory.
  const std::string& key_file() const { return key_file_; }
  // The daemon calls with the first, and answers to all.
  const std::vector<ClusterKey>& keys() const { return keys_; }

  // This says whether what a connection once showed still counts.
  absl::Status CheckStanding(const Proof& proof) const;

 private:
  friend class TlsSession;

  Tls() = default;

  absl::Status LoadKeys(const Settings& settings, bool takes_calls, Occasion occasion);
  const ClusterKey* FindKey(absl::string_view id) const;

  std::unique_ptr<SSL_CTX, FreeTls> context_;
  absl::Time expiry_ = absl::InfiniteFuture();
  std::string key_file_;
  std::vector<ClusterKey> keys_;
};

// This is one connection's state.
class TlsSession {
 public:
  // Without `callee`, this end answers. With certificates, the other end's must name it.
  static absl::StatusOr<std::unique_ptr<TlsSession>> Begin(
      std::shared_ptr<const Tls> tls, int socket, const std::optional<config::IpAddress>& callee);

  SSL* ssl() const { return ssl_.get(); }
  // Once the handshake is over.
  absl::StatusOr<Proof> TakeProof();
  // This says why its last call, on this thread, ended in SSL_ERROR_SSL. "It" is the other daemon.
  std::string ExplainFailure() const;

 private:
  explicit TlsSession(std::shared_ptr<const Tls> tls) : tls_(std::move(tls)) {}

  static int OfferKey(SSL* ssl, const EVP_MD* digest, const unsigned char** identity, size_t* size,
                      struct ssl_session_st** session);
  static int FindKey(SSL* ssl, const unsigned char* identity, size_t size,
                     struct ssl_session_st** session);
  std::string ExplainKeyFailure(int reason) const;

  const std::shared_ptr<const Tls> tls_;
  std::unique_ptr<SSL, FreeTls> ssl_;
  // The id of the key in use, and whether the other end has offered any.
  std::string key_id_;
  bool was_offered_key_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_TLS_H_
