#include "proto/base/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::base {
namespace {

absl::Status CheckSealed(int fd, size_t size) {
  // The seals come first: asking for them cannot block, whatever the file is.
  const int seals = fcntl(fd, F_GET_SEALS);
  struct statfs file_system {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(fd, &file_system) != 0 ||
      file_system.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError(
        "shared memory must be a memfd of ordinary pages, sealed against shrinking");
  }
  struct stat file {};
  if (fstat(fd, &file) != 0) return absl::ErrnoToStatus(errno, "cannot inspect shared memory");
  const auto page = static_cast<size_t>(getpagesize());
  if (size == 0 || size % page != 0 || static_cast<size_t>(file.st_size) != size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "shared memory was declared as ", size, " bytes, in whole pages, but has ", file.st_size));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UniqueFd> CreateSealedMemory(const char* name, size_t size) {
  // Beyond the limit, ftruncate would end the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot create ", size,
                     " bytes of shared memory: this process's limit on the size of a file is ",
                     limit.rlim_cur, "; raise it with `ulimit -f`"));
  }
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", size, " bytes of memory"));
  }
  return fd;
}

absl::StatusOr<Mapping> Mapping::OfSealedMemory(int fd, size_t size) {
  RETURN_IF_ERROR(CheckSealed(fd, size));
  const auto failure = [size] {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", size, " bytes"));
  };
  void* reserved = mmap(nullptr, size + kHugePageBytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return failure();
  const size_t lead = -reinterpret_cast<uintptr_t>(reserved) % kHugePageBytes;
  Mapping mapping(static_cast<std::byte*>(reserved) + lead, size);
  if (lead != 0) munmap(reserved, lead);
  munmap(mapping.data() + size, kHugePageBytes - lead);
  if (mmap(mapping.data(), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
      MAP_FAILED) {
    return failure();
  }
  return mapping;
}

Mapping::Mapping(Mapping&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace npulink::base
