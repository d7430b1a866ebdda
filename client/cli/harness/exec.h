// The arguments of exec, which must be ready before a process with threads forks.

#ifndef NPULINK_CLIENT_CLI_HARNESS_EXEC_H_
#define NPULINK_CLIENT_CLI_HARNESS_EXEC_H_

#include <map>
#include <string>
#include <vector>

namespace npulink::harness {

// "NAME=value" for `variables`, and for this process's own but those that steer npulink.
std::vector<std::string> EnvironmentWith(std::map<std::string, std::string> variables);

// Points into `words`, and ends with null.
std::vector<char*> ForExec(const std::vector<std::string>& words);

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_EXEC_H_
