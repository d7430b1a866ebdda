#include "daemon/security/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "daemon/process/log.h"
#include "daemon/security/certificates.h"
#include "daemon/settings/settings.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// The one protocol that we offer and accept, after its length.
constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};

int ChooseHttp2(SSL* /*session*/, const unsigned char** chosen, unsigned char* length,
                const unsigned char* /*offered*/, unsigned /*offered_length*/, void* /*unused*/) {
  *chosen = &kHttp2[1];
  *length = kHttp2[0];
  return SSL_TLSEXT_ERR_OK;
}

absl::StatusOr<std::unique_ptr<SSL_CTX, FreeTls>> NewContext() {
  ERR_clear_error();
  std::unique_ptr<SSL_CTX, FreeTls> context(SSL_CTX_new(TLS_method()));
  if (context == nullptr) return absl::InternalError("cannot set up TLS: " + TakeTlsError());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  // Every connection proves itself anew.
  SSL_CTX_set_num_tickets(context.get(), 0);
  // gRPC knows where its messages end.
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  // The relay keeps what a write has not taken in a buffer of its own.
  SSL_CTX_set_mode(context.get(), SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_alpn_protos(context.get(), kHttp2.data(), kHttp2.size());
  SSL_CTX_set_alpn_select_cb(context.get(), ChooseHttp2, nullptr);
  return context;
}

bool NamesCertificates(const Settings& settings) {
  return !absl::StrCat(settings.tls_dir, settings.tls_ca, settings.tls_cert, settings.tls_key)
              .empty();
}

absl::StatusOr<std::string> KeyPathOf(const Settings& settings) {
  return settings.cluster_key.empty() ? DefaultClusterKeyPath() : settings.cluster_key;
}

}  // namespace

void FreeTls::operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
void FreeTls::operator()(SSL* session) const { SSL_free(session); }

absl::StatusOr<std::shared_ptr<const Tls>> Tls::Load(const Settings& settings,
                                                     const std::optional<config::HostPort>& own,
                                                     Occasion occasion) {
  std::shared_ptr<Tls> tls(new Tls);
  ASSIGN_OR_RETURN(tls->context_, NewContext());
  if (!NamesCertificates(settings)) {
    RETURN_IF_ERROR(tls->LoadKeys(settings, own.has_value(), occasion));
    return tls;
  }
  if (!settings.cluster_key.empty()) {
    return absl::InvalidArgumentError("give either --cluster-key or certificates, not both");
  }
  ASSIGN_OR_RETURN(tls->expiry_, LoadCertificates(*tls->context_, settings, own));
  return tls;
}

absl::Status Tls::MakeKey(const Settings& settings) {
  if (NamesCertificates(settings)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string path, KeyPathOf(settings));
  return MakeClusterKeyFile(path);
}

absl::Status Tls::LoadKeys(const Settings& settings, bool takes_calls, Occasion occasion) {
  // A file that was named is never made unasked, since a slip in its name would split the cluster.
  const bool by_default = settings.cluster_key.empty();
  absl::Status read = [&] {
    ASSIGN_OR_RETURN(const std::string path, KeyPathOf(settings));
    if (by_default && occasion == Occasion::kStart) RETURN_IF_ERROR(MakeClusterKeyFile(path));
    ASSIGN_OR_RETURN(keys_, ReadClusterKeyFile(path));
    key_file_ = path;
    Log(Level::kInfo, "the cluster key is ", keys_.front().Id(), ", from ", path);
    return absl::OkStatus();
  }();
  // A daemon on no network has no peers, and must run where it can write nothing.
  const bool can_do_without =
      by_default && !absl::IsInvalidArgument(read) &&
      (!takes_calls || (occasion == Occasion::kCheck && absl::IsNotFound(read)));
  if (read.ok() || !can_do_without) return read;
  ASSIGN_OR_RETURN(keys_.emplace_back(), ClusterKey::Draw());
  return absl::OkStatus();
}

const ClusterKey* Tls::FindKey(absl::string_view id) const {
  const auto found = std::ranges::find(keys_, id, &ClusterKey::Id);
  return found == keys_.end() ? nullptr : &*found;
}

absl::Status Tls::CheckStanding(const Proof& proof) const {
  if (absl::Now() > proof.expiry) {
    return absl::UnauthenticatedError("its TLS certificate has expired");
  }
  if (uses_certificates() || FindKey(proof.key_id) != nullptr) return absl::OkStatus();
  return absl::UnauthenticatedError(
      absl::StrCat("the cluster key ", proof.key_id, " is no longer in ", key_file_));
}

}  // namespace npulink::daemon
