#include "client/cli/certs/authority.h"

#include <fcntl.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <initializer_list>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/base/unique_fd.h"

namespace npulink::cli {
namespace {

// A node whose clock is behind can use a new certificate at once.
constexpr int kBackdatedSeconds = 3600;

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

struct Request {
  std::string name;
  int days = 0;
  // In the words of OpenSSL's configuration files.
  std::initializer_list<std::pair<int, std::string>> extensions;
};

absl::Status OpenSslFailure(absl::string_view what) {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  return absl::InternalError(
      absl::StrCat("cannot ", what, ": ", reason != nullptr ? reason : "unknown error"));
}

absl::StatusOr<std::shared_ptr<EVP_PKEY>> NewKey() {
  std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  if (key == nullptr) return OpenSslFailure("make a key");
  return key;
}

// With no issuer, it is its own.
absl::StatusOr<std::shared_ptr<X509>> Sign(const Request& request, EVP_PKEY* key, X509* issuer,
                                           EVP_PKEY* issuer_key) {
  std::shared_ptr<X509> certificate(X509_new(), X509_free);
  X509* const made = certificate.get();
  if (issuer == nullptr) issuer = made;
  const auto* const name = reinterpret_cast<const unsigned char*>(request.name.c_str());
  const auto serial = absl::Uniform<uint64_t>(absl::BitGen()) | 1;
  bool good = made != nullptr && X509_set_version(made, X509_VERSION_3) == 1 &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial) == 1 &&
              X509_gmtime_adj(X509_getm_notBefore(made), -kBackdatedSeconds) != nullptr &&
              X509_time_adj_ex(X509_getm_notAfter(made), request.days, 0, nullptr) != nullptr &&
              X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                         name, -1, -1, 0) == 1 &&
              X509_set_issuer_name(made, X509_get_subject_name(issuer)) == 1 &&
              X509_set_pubkey(made, key) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [id, value] : request.extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        good ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()) : nullptr,
        X509_EXTENSION_free);
    good = extension != nullptr && X509_add_ext(made, extension.get(), -1) == 1;
  }
  if (!good || X509_sign(made, issuer_key, nullptr) <= 0) {
    return OpenSslFailure("make a certificate");
  }
  return certificate;
}

template <typename WritePem>
absl::Status WriteNew(const std::string& path, mode_t mode, WritePem write_pem) {
  const base::UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.valid()) {
    const Bio out(BIO_new_fd(file.get(), BIO_NOCLOSE), BIO_free);
    if (out != nullptr && write_pem(out.get()) == 1 && fsync(file.get()) == 0) {
      return absl::OkStatus();
    }
  }
  absl::Status failure = absl::ErrnoToStatus(errno != 0 ? errno : EIO, "cannot write " + path);
  if (file.valid()) unlink(path.c_str());
  return failure;
}

absl::Status Save(const X509& certificate, const std::string& path) {
  return WriteNew(path, 0644, [&](BIO* out) { return PEM_write_bio_X509(out, &certificate); });
}

absl::Status Save(const EVP_PKEY& key, const std::string& path) {
  return WriteNew(path, 0600, [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, &key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

absl::Status MakeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return absl::ErrnoToStatus(error.value(), "cannot make the folder " + path);
}

}  // namespace

absl::StatusOr<Authority> Authority::In(const std::string& folder) {
  Authority authority;
  authority.own_ = {"CA", folder, !Exists(folder + "/ca.pem") && !Exists(folder + "/ca.key")};
  RETURN_IF_ERROR(authority.own_.is_new ? authority.Create() : authority.Read());
  return authority;
}

absl::Status Authority::Create() {
  ASSIGN_OR_RETURN(key_, NewKey());
  // Two CAs that are trusted side by side, as during a change, are told apart by name.
  const auto mark = absl::Uniform<uint32_t>(absl::BitGen());
  ASSIGN_OR_RETURN(certificate_, Sign({absl::StrCat("npulink test CA ", absl::Hex(mark)),
                                       kDays,
                                       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                        {NID_key_usage, "critical,keyCertSign"},
                                        {NID_subject_key_identifier, "hash"}}},
                                      key_.get(), nullptr, key_.get()));
  RETURN_IF_ERROR(MakeFolder(own_.folder));
  RETURN_IF_ERROR(Save(*key_, own_.folder + "/ca.key"));
  return Save(*certificate_, own_.folder + "/ca.pem");
}

absl::Status Authority::Read() {
  const std::string certificate_path = own_.folder + "/ca.pem";
  const std::string key_path = own_.folder + "/ca.key";
  const auto refuse = [](const std::string& path, const char* fault) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, fault, "\nRestore it, or give another --out for a new CA."));
  };
  if (const Bio in(BIO_new_file(certificate_path.c_str(), "r"), BIO_free); in != nullptr) {
    certificate_.reset(PEM_read_bio_X509(in.get(), nullptr, nullptr, nullptr), X509_free);
  }
  if (const Bio in(BIO_new_file(key_path.c_str(), "r"), BIO_free); in != nullptr) {
    key_.reset(PEM_read_bio_PrivateKey(in.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  }
  if (certificate_ == nullptr || X509_check_ca(certificate_.get()) == 0) {
    return refuse(certificate_path, " cannot be read as a CA's certificate");
  }
  if (key_ == nullptr || X509_check_private_key(certificate_.get(), key_.get()) != 1) {
    return refuse(key_path, " cannot be read as the key of ca.pem");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate_.get())) < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(certificate_path, " has expired; give another --out for a new CA"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Issued> Authority::Certify(const config::IpAddress& ip, int days) const {
  const std::string address = ip.ToString();
  const std::string folder = std::filesystem::path(own_.folder) / address;
  if (Exists(folder + "/ca.pem") && Exists(folder + "/cert.pem") && Exists(folder + "/key.pem")) {
    return Issued{address, folder, false};
  }
  if (Exists(folder)) {
    return absl::InvalidArgumentError(
        absl::StrCat(folder, " lacks some of its files; remove it to have it made anew"));
  }
  ASSIGN_OR_RETURN(const auto key, NewKey());
  ASSIGN_OR_RETURN(const auto certificate, Sign({"npulinkd " + address,
                                                 days,
                                                 {{NID_basic_constraints, "critical,CA:FALSE"},
                                                  {NID_key_usage, "critical,digitalSignature"},
                                                  {NID_ext_key_usage, "serverAuth,clientAuth"},
                                                  {NID_authority_key_identifier, "keyid,issuer"},
                                                  {NID_subject_alt_name, "IP:" + address}}},
                                                key.get(), certificate_.get(), key_.get()));
  RETURN_IF_ERROR(MakeFolder(folder));
  RETURN_IF_ERROR(Save(*key, folder + "/key.pem"));
  RETURN_IF_ERROR(Save(*certificate, folder + "/cert.pem"));
  RETURN_IF_ERROR(Save(*certificate_, folder + "/ca.pem"));
  return Issued{address, folder, true};
}

}  // namespace npulink::cli
