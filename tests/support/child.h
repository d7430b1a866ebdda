// Runs a function of the test program in a fresh process. A plain fork will not do for a second
// client, since gRPC does not survive one.
//
//   const ChildProgram kServer("server", [](const std::vector<std::string>& arguments) {
//     std::cout << "ready\n";
//     return 0;
//   });
//   Process server(kServer.Command({"7"}), daemon.ClientEnvironment());
//   REQUIRE(server.ReadLine() == "ready");

#ifndef NPULINK_TESTS_SUPPORT_CHILD_H_
#define NPULINK_TESTS_SUPPORT_CHILD_H_

#include <optional>
#include <string>
#include <vector>

namespace npulink::test {

class ChildProgram {
 public:
  // Returns the exit code. It cannot use Catch2's assertions. Its standard output is unbuffered.
  using Main = int (*)(const std::vector<std::string>& arguments);

  // For objects at namespace scope. The name is unique in the test program.
  ChildProgram(const char* name, Main main);

  std::vector<std::string> Command(const std::vector<std::string>& arguments = {}) const;

 private:
  const char* name_;
};

// For main(): runs the child program that the arguments name, if they name one.
std::optional<int> RunIfChild(const std::vector<std::string>& arguments);

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_CHILD_H_
