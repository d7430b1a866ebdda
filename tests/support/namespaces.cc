#include "tests/support/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/process.h"

namespace npulink::test {

void Ip(const std::string& arguments) {
  const Finished finished = Run(absl::StrSplit("ip " + arguments, ' '));
  if (finished.exit_code != 0) throw std::runtime_error("ip " + arguments + ": " + finished.err);
}

std::optional<NetworkNamespace> NetworkNamespace::Create() {
  if (unshare(CLONE_NEWNET) != 0) return std::nullopt;
  NetworkNamespace made;
  made.handle_.reset(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  return made;
}

void NetworkNamespace::Enter() const {
  if (setns(handle_.get(), CLONE_NEWNET) != 0) throw std::runtime_error("cannot enter " + path());
}

std::string NetworkNamespace::path() const {
  return absl::StrCat("/proc/", getpid(), "/fd/", handle_.get());
}

}  // namespace npulink::test
