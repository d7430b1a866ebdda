#include "tests/support/child.h"

#include <cstdio>
#include <filesystem>
#include <map>
#include <stdexcept>

namespace npulink::test {
namespace {

constexpr const char* kChildFlag = "--child-program";

std::map<std::string, ChildProgram::Main>& ChildPrograms() {
  static std::map<std::string, ChildProgram::Main> programs;
  return programs;
}

}  // namespace

ChildProgram::ChildProgram(const char* name, Main main) : name_(name) {
  if (!ChildPrograms().emplace(name, main).second) {
    throw std::logic_error(std::string("two child programs are named ") + name);
  }
}

std::vector<std::string> ChildProgram::Command(const std::vector<std::string>& arguments) const {
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe"), kChildFlag,
                                      name_};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::optional<int> RunIfChild(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2 || arguments[0] != kChildFlag) return std::nullopt;
  std::setbuf(stdout, nullptr);
  return ChildPrograms().at(arguments[1])({arguments.begin() + 2, arguments.end()});
}

}  // namespace npulink::test
