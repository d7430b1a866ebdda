#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/security/certificates.h"
#include "daemon/security/tls.h"

namespace npulink::daemon {
namespace {

// A pre-shared key belongs to one hash, so daemons with a key speak one suite.
constexpr char kKeySuite[] = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kKeySuiteId = {0x13, 0x01};

constexpr absl::string_view kBindingLabel = "EXPORTER-Channel-Binding";
constexpr size_t kBindingBytes = 32;

constexpr char kSameKind[] = "; give all daemons certificates, or all one cluster key";

// OpenSSL takes a pre-shared key in the form of a session to resume. Null if it has no memory.
SSL_SESSION* SessionOf(SSL* ssl, const ClusterKey& key) {
  std::unique_ptr<SSL_SESSION, decltype(&SSL_SESSION_free)> session(SSL_SESSION_new(),
                                                                    SSL_SESSION_free);
  const bool made =
      session != nullptr &&
      SSL_SESSION_set1_master_key(session.get(), key.bytes.data(), key.bytes.size()) == 1 &&
      SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(ssl, kKeySuiteId.data())) == 1 &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  return made ? session.release() : nullptr;
}

std::string ExplainVerdict(int64_t verdict) {
  switch (verdict) {
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "its TLS certificate is for another address; each node's must name its ipaddr";
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "its TLS certificate has expired; renew it, and send that daemon SIGHUP";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "its TLS certificate is not yet valid; compare the two hosts' clocks";
    default:
      return absl::StrCat("its TLS certificate is not from this node's CA (",
                          X509_verify_cert_error_string(verdict),
                          "); give both daemons the same --tls-ca");
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<TlsSession>> TlsSession::Begin(
    std::shared_ptr<const Tls> tls, int socket, const std::optional<config::IpAddress>& callee) {
  const bool uses_key = !tls->uses_certificates();
  std::unique_ptr<TlsSession> session(new TlsSession(std::move(tls)));
  session->ssl_.reset(SSL_new(session->tls_->context_.get()));
  SSL* const ssl = session->ssl();
  if (ssl == nullptr || SSL_set_fd(ssl, socket) != 1 || SSL_set_app_data(ssl, session.get()) != 1 ||
      (uses_key && SSL_set_ciphersuites(ssl, kKeySuite) != 1) ||
      (callee && X509_VERIFY_PARAM_set1_ip(SSL_get0_param(ssl), callee->bytes().data(),
                                           callee->bytes().size()) != 1)) {
    return absl::InternalError("cannot begin TLS: " + TakeTlsError());
  }
  // A daemon with a key trusts no CA, and has no certificate to answer with. So at both ends, a
  // handshake without the key fails.
  if (callee || !uses_key) {
    SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  if (uses_key) SSL_set_psk_use_session_callback(ssl, OfferKey);
  SSL_set_psk_find_session_callback(ssl, FindKey);
  callee ? SSL_set_connect_state(ssl) : SSL_set_accept_state(ssl);
  return session;
}

int TlsSession::OfferKey(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity,
                         size_t* size, SSL_SESSION** session) {
  auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
  const ClusterKey& key = self.tls_->keys().front();
  self.key_id_ = key.Id();
  *identity = reinterpret_cast<const unsigned char*>(self.key_id_.data());
  *size = self.key_id_.size();
  *session = SessionOf(ssl, key);
  return 1;
}

int TlsSession::FindKey(SSL* ssl, const unsigned char* identity, size_t size,
                        SSL_SESSION** session) {
  auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
  self.was_offered_key_ = true;
  const ClusterKey* const key = self.tls_->FindKey({reinterpret_cast<const char*>(identity), size});
  if (key != nullptr) self.key_id_ = key->Id();
  *session = key != nullptr ? SessionOf(ssl, *key) : nullptr;
  return 1;
}

absl::StatusOr<Proof> TlsSession::TakeProof() {
  Proof proof{.binding = std::string(kBindingBytes, '\0'), .key_id = key_id_};
  const bool used_key = SSL_session_reused(ssl()) == 1;
  if (used_key == tls_->uses_certificates() ||
      SSL_export_keying_material(ssl(), reinterpret_cast<unsigned char*>(proof.binding.data()),
                                 kBindingBytes, kBindingLabel.data(), kBindingLabel.size(), nullptr,
                                 0, 0) != 1) {
    return absl::UnauthenticatedError("its TLS handshake has proved nothing");
  }
  if (used_key) return proof;
  proof.certified = AddressesIn(SSL_get0_peer_certificate(ssl()));
  proof.expiry = ExpiryOf(SSL_get0_verified_chain(ssl()));
  return proof;
}

std::string TlsSession::ExplainKeyFailure(int reason) const {
  const std::string& file = tls_->key_file();
  if (SSL_get_verify_result(ssl()) != X509_V_OK) {
    return absl::StrCat("it has certificates, and this node the cluster key ", file, kSameKind);
  }
  const bool answers = SSL_is_server(ssl()) == 1;
  const bool lacks_key = answers ? SSL_get_state(ssl()) != TLS_ST_OK && key_id_.empty()
                                 : reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE;
  if (!lacks_key) return "";
  return absl::StrCat(
      answers && !was_offered_key_ ? "it offers no cluster key, and may have certificates"
                                   : "it has another cluster key than this node",
      "; if it belongs to this cluster, copy ", file,
      " from this node over the key file that `npulink status` names there, or the other way "
      "round, and reload the daemon that gets it");
}

std::string TlsSession::ExplainFailure() const {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string text = TakeTlsError();
  if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_HTTP_REQUEST) {
    return "it does not speak TLS, so it is no npulinkd, or one before 0.2.0 that needs an upgrade";
  }
  if (!tls_->uses_certificates()) {
    const std::string explanation = ExplainKeyFailure(reason);
    return explanation.empty() ? "TLS failed: " + text : explanation;
  }
  if (was_offered_key_ || reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE) {
    return absl::StrCat("it has a cluster key, and this node certificates", kSameKind);
  }
  if (const auto verdict = SSL_get_verify_result(ssl()); verdict != X509_V_OK) {
    return ExplainVerdict(verdict);
  }
  switch (reason) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
      return "it does not trust the CA of this node's TLS certificate; give both daemons the same "
             "--tls-ca";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
      return "it finds this node's TLS certificate expired; renew it, and send SIGHUP";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
      return "it refuses this node's TLS certificate; its log says why";
    default:
      return "TLS failed: " + text;
  }
}

}  // namespace npulink::daemon
