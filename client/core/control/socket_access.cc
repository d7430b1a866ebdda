#include "client/core/control/socket_access.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"

namespace npulink::internal {
namespace {

// The result is the group's number where it has no name, as in a container.
std::string GroupName(gid_t id) {
  group entry{};
  group* found = nullptr;
  std::vector<char> strings(1 << 20);  // They include the names of all members.
  getgrgid_r(id, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? base::Printable(found->gr_name) : absl::StrCat(id);
}

}  // namespace

std::string ExplainDeniedSocket(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) {
    return "this user may not enter a folder on that path, so open it or move the socket";
  }
  const std::string name = GroupName(file.st_gid);
  if (getegid() == file.st_gid || group_member(file.st_gid) != 0) {
    return absl::StrCat("this process is in the socket's group, ", name,
                        ", so see to the socket's mode (0660) and to any security module");
  }
  const std::string rule = absl::StrCat("only members of the group ", name, " may use it");
  if (file.st_gid == 0) return rule + ", so start npulinkd with --socket-group and one of yours";
  return absl::StrCat(rule, ", so have root run `usermod -aG ", name,
                      " USER`, and log in again; a container needs the group id ", file.st_gid);
}

}  // namespace npulink::internal
