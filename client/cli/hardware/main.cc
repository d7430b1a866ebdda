// What `npulink doctor --hardware` runs. Its arguments are a format and the path of hccn.conf.

#include <filesystem>
#include <iostream>

#include "client/cli/hardware/party.h"
#include "client/cli/hardware/survey.h"

namespace npulink::hardware {
namespace {

int Main(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1 &&
      (arguments[0] == kPartyRole || arguments[0] == harness::kJanitorRole)) {
    const harness::Wire parent(harness::kParentFd);
    const absl::Status status =
        arguments[0] == kPartyRole ? RunParty(parent) : harness::RunJanitor(parent);
    if (!status.ok()) std::cerr << status.message() << '\n';
    return status.ok() ? 0 : 1;
  }
  if (arguments.size() != 2) {
    std::cerr << "Run this through `npulink doctor --hardware`.\n";
    return 2;
  }
  const bool as_json = arguments[0] == "json";
  cli::Findings findings(/*shown=*/!as_json);
  std::error_code unknown;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", unknown);
  findings.Pass("npulink", NPULINK_VERSION);
  {
    const harness::DeferredSignals signals;
    Survey({.daemon = self.parent_path() / "npulinkd", .helper = {self}}, arguments[1], findings);
  }
  const bool ok = findings.Count(cli::Findings::Result::kFailed) == 0;
  if (as_json) {
    cli::PrintJson([&](cli::JsonWriter& json) {
      json.StartObject();
      json.Key("ok");
      json.Bool(ok);
      json.Key("findings");
      findings.Write(json);
      json.EndObject();
    });
  }
  return ok ? 0 : 1;
}

}  // namespace

}  // namespace npulink::hardware

int main(int argc, char** argv) { return npulink::hardware::Main({argv + 1, argv + argc}); }
