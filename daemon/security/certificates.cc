#include "daemon/security/certificates.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "daemon/settings/settings.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

struct CertificateFiles {
  std::string ca;
  std::string certificate;
  std::string key;
};

absl::Time TimeOf(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

std::string Shown(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

// Returns the file's mode.
absl::StatusOr<mode_t> Locate(const char* flag, const std::string& folder, const char* usual_name,
                              std::string& path) {
  if (path.empty() && folder.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("TLS also needs ", flag, ", or --tls-dir"));
  }
  if (path.empty()) path = absl::StrCat(folder, "/", usual_name);
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || eaccess(path.c_str(), R_OK) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read the TLS file ", path));
  }
  if (!S_ISREG(file.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(path, " is not a regular file"));
  }
  return file.st_mode;
}

absl::Status ReadFiles(SSL_CTX* context, const CertificateFiles& files) {
  // Otherwise an encrypted key would make the daemon ask at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  const auto lacks = [](const std::string& path, const char* what) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " holds no usable ", what, " in PEM form: ", TakeTlsError()));
  };
  if (SSL_CTX_load_verify_file(context, files.ca.c_str()) != 1) {
    return lacks(files.ca, "CA certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1) {
    return lacks(files.key, "unencrypted key");
  }
  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
    return lacks(files.certificate, "certificate");
  }
  if (SSL_CTX_check_private_key(context) == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(files.key, " is not the key of ", files.certificate));
}

// Judges the certificate as other daemons will.
absl::StatusOr<absl::Time> Verify(SSL_CTX* context, const CertificateFiles& files, int purpose) {
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> check(X509_STORE_CTX_new(),
                                                                              X509_STORE_CTX_free);
  STACK_OF(X509)* intermediates = nullptr;
  SSL_CTX_get0_chain_certs(context, &intermediates);
  if (check == nullptr ||
      X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                          SSL_CTX_get0_certificate(context), intermediates) != 1 ||
      X509_STORE_CTX_set_purpose(check.get(), purpose) != 1) {
    return absl::InternalError("cannot set up TLS: " + TakeTlsError());
  }
  if (X509_verify_cert(check.get()) == 1) return ExpiryOf(X509_STORE_CTX_get0_chain(check.get()));

  const X509* const faulty = X509_STORE_CTX_get_current_cert(check.get());
  const std::string which =
      X509_STORE_CTX_get_error_depth(check.get()) == 0
          ? files.certificate
          : absl::StrCat("a CA's certificate in ", files.ca, " or ", files.certificate);
  switch (const int error = X509_STORE_CTX_get_error(check.get())) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return absl::InvalidArgumentError(absl::StrCat(
          which, " expired at ", Shown(TimeOf(X509_get0_notAfter(faulty))), "; renew it"));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return absl::InvalidArgumentError(absl::StrCat(which, " is not valid before ",
                                                     Shown(TimeOf(X509_get0_notBefore(faulty))),
                                                     "; check this host's clock"));
    case X509_V_ERR_INVALID_PURPOSE:
      return absl::InvalidArgumentError(
          absl::StrCat(which, " must allow both serverAuth and clientAuth"));
    default:
      return absl::InvalidArgumentError(absl::StrCat(files.certificate, " is not from the CA in ",
                                                     files.ca, ": ",
                                                     X509_verify_cert_error_string(error)));
  }
}

}  // namespace

absl::StatusOr<absl::Time> LoadCertificates(SSL_CTX& context, const Settings& settings,
                                            const std::optional<config::HostPort>& own) {
  CertificateFiles files{settings.tls_ca, settings.tls_cert, settings.tls_key};
  const std::string& folder = settings.tls_dir;
  RETURN_IF_ERROR(Locate("--tls-ca", folder, "ca.pem", files.ca).status());
  RETURN_IF_ERROR(Locate("--tls-cert", folder, "cert.pem", files.certificate).status());
  ASSIGN_OR_RETURN(const mode_t key_mode, Locate("--tls-key", folder, "key.pem", files.key));

  RETURN_IF_ERROR(ReadFiles(&context, files));
  RETURN_IF_ERROR(Verify(&context, files, X509_PURPOSE_SSL_SERVER).status());
  ASSIGN_OR_RETURN(const absl::Time expiry, Verify(&context, files, X509_PURPOSE_SSL_CLIENT));
  const auto named = AddressesIn(SSL_CTX_get0_certificate(&context));
  if (own && !own->ip.is_wildcard() && std::ranges::count(named, own->ip) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(files.certificate,
                     " is not for this node: its subjectAltName lacks IP:", own->ip.ToString()));
  }
  if ((key_mode & (S_IRGRP | S_IROTH)) != 0) {
    Log(Level::kWarning, "other users may read the key ", files.key,
        ", and so pass for this node; give it mode 600");
  }
  Log(Level::kInfo, "this node's certificate is ", files.certificate, ", valid until ",
      Shown(expiry));
  return expiry;
}

std::vector<config::IpAddress> AddressesIn(const X509* certificate) {
  const std::unique_ptr<GENERAL_NAMES, decltype(&GENERAL_NAMES_free)> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  std::vector<config::IpAddress> addresses;
  for (int index = 0; index < sk_GENERAL_NAME_num(names.get()); ++index) {
    int type = 0;
    const auto* bytes = static_cast<const ASN1_STRING*>(
        GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), index), &type));
    if (type != GEN_IPADD) continue;
    const size_t size = ASN1_STRING_length(bytes);
    if (size != sizeof(in_addr) && size != sizeof(in6_addr)) continue;
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(size == sizeof(in_addr) ? AF_INET : AF_INET6, ASN1_STRING_get0_data(bytes),
              text.data(), text.size());
    if (const auto ip = config::IpAddress::Parse(text.data())) addresses.push_back(*ip);
  }
  return addresses;
}

absl::Time ExpiryOf(const STACK_OF(X509) * chain) {
  absl::Time expiry = absl::InfiniteFuture();
  for (int index = 0; index < sk_X509_num(chain); ++index) {
    expiry = std::min(expiry, TimeOf(X509_get0_notAfter(sk_X509_value(chain, index))));
  }
  return expiry;
}

std::string TakeTlsError() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown error";
}

}  // namespace npulink::daemon
