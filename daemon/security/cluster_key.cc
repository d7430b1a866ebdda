#include "daemon/security/cluster_key.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <pwd.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "config/text.h"
#include "daemon/process/log.h"
#include "proto/base/status_macros.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxKeyFileBytes = 64 << 10;
constexpr size_t kKeyDigits = 2 * sizeof(ClusterKey::bytes);
constexpr size_t kIdBytes = 8;

std::string Hex(const unsigned char* bytes, size_t size) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes), size});
}

absl::StatusOr<std::vector<ClusterKey>> ParseKeys(absl::string_view bytes,
                                                  const std::string& path) {
  std::string storage;
  const std::string text =
      absl::StrReplaceAll(config::DecodeText(bytes, storage), {{"\r\n", "\n"}, {"\r", "\n"}});
  std::vector<ClusterKey> keys;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = config::Trim(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    // The message does not quote the line, which may be most of a key.
    if (line.size() != kKeyDigits || !std::ranges::all_of(line, absl::ascii_isxdigit)) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number, ": a cluster key is ", kKeyDigits,
                       " hexadecimal digits on a line of their own; copy the file again"));
    }
    std::ranges::copy(absl::HexStringToBytes(line), keys.emplace_back().bytes.begin());
  }
  if (!keys.empty()) return keys;
  return absl::InvalidArgumentError(absl::StrCat(
      path, " holds no cluster key; copy it from another node, or remove it to get a new one"));
}

}  // namespace

absl::StatusOr<ClusterKey> ClusterKey::Draw() {
  ClusterKey key;
  if (getentropy(key.bytes.data(), key.bytes.size()) == 0) return key;
  return absl::ErrnoToStatus(errno, "cannot draw a cluster key");
}

std::string ClusterKey::Id() const {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  return Hex(SHA256(bytes.data(), bytes.size(), digest.data()), kIdBytes);
}

absl::StatusOr<std::string> DefaultClusterKeyPath() {
  constexpr char kName[] = "/npulink/cluster.key";
  // The XDG specification says to ignore a relative path.
  const char* const config = secure_getenv("XDG_CONFIG_HOME");
  if (config != nullptr && *config == '/') return absl::StrCat(config, kName);
  const char* home = secure_getenv("HOME");
  passwd entry{};
  std::vector<char> strings(size_t{1} << 16);
  if (home == nullptr || *home == '\0') {
    passwd* found = nullptr;
    getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
    home = found != nullptr ? found->pw_dir : nullptr;
  }
  if (home != nullptr) return absl::StrCat(home, "/.config", kName);
  return absl::NotFoundError(
      "this user has no home folder for the cluster key; name a file with --cluster-key");
}

absl::Status MakeClusterKeyFile(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const ClusterKey key, ClusterKey::Draw());
  const std::string text = Hex(key.bytes.data(), key.bytes.size()) + "\n";
  const auto failure = [&path](int error) {
    return absl::FailedPreconditionError(absl::StrCat("cannot make the cluster key ", path, " (",
                                                      std::generic_category().message(error),
                                                      "); name a file with --cluster-key"));
  };
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  if (std::error_code error; !std::filesystem::create_directories(folder, error) && error) {
    return failure(error.value());
  }
  // The file gets its name only when it is whole, and link() never replaces another.
  std::string draft = path + ".XXXXXX";
  const base::UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file.valid()) return failure(errno);
  const bool made = std::cmp_equal(write(file.get(), text.data(), text.size()), text.size()) &&
                    fsync(file.get()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const int error = errno;
  unlink(draft.c_str());
  if (made) Log(Level::kInfo, "made the cluster key ", path, "; every node needs the same file");
  return made || error == EEXIST ? absl::OkStatus() : failure(error);
}

absl::StatusOr<std::vector<ClusterKey>> ReadClusterKeyFile(const std::string& path) {
  const auto failure = [&path] {
    const int error = errno;
    return absl::Status(
        error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
        absl::StrCat("cannot read the cluster key ", path, " (",
                     std::generic_category().message(error), "); ",
                     error == ENOENT ? "copy it from another node, or make one with --make-key"
                                     : absl::StrCat("it must belong to user ", geteuid())));
  };
  const base::UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.valid() || fstat(file.get(), &status) != 0) return failure();
  if (!S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, kMaxKeyFileBytes)) {
    return absl::InvalidArgumentError(absl::StrCat("the cluster key ", path,
                                                   " is not a regular file of at most ",
                                                   kMaxKeyFileBytes, " bytes"));
  }
  if ((status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "other users can read or write the cluster key %s, whose mode is %03o; run `chmod 600` on "
        "it, and change the key if they may have seen it",
        path, status.st_mode & ACCESSPERMS));
  }
  std::string bytes(status.st_size, '\0');
  const ssize_t size = read(file.get(), bytes.data(), bytes.size());
  if (size < 0) return failure();
  bytes.resize(size);
  return ParseKeys(bytes, path);
}

}  // namespace npulink::daemon
