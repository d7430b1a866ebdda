#ifndef NPULINK_TESTS_SUPPORT_NAMESPACES_H_
#define NPULINK_TESTS_SUPPORT_NAMESPACES_H_

// Hosts of a test's own, on one machine. They go with the last process that is in them.

#include <optional>
#include <string>

#include "proto/base/unique_fd.h"

namespace npulink::test {

// Runs `ip` in the calling thread's namespace. Throws if it fails.
void Ip(const std::string& arguments);

class NetworkNamespace {
 public:
  // Makes one and enters it. Nothing, without the privilege.
  static std::optional<NetworkNamespace> Create();

  // For the calling thread, and so for each process that it starts.
  void Enter() const;
  // For `ip link ... netns`.
  std::string path() const;

 private:
  base::UniqueFd handle_;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_NAMESPACES_H_
