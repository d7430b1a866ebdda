// The only file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <clocale>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/command.h"
#include "client/cli/output/text.h"

namespace npulink::cli {
namespace {

constexpr size_t kHelpIndent = 26;

std::string HelpText(const Parameter& parameter) {
  std::string text = parameter.help;
  if (!parameter.preset.empty()) absl::StrAppend(&text, " (default: ", parameter.preset, ")");
  return absl::StrJoin(Wrap(text, kColumns - kHelpIndent), "\n");
}

std::string BareName(const Parameter& parameter) {
  return std::string(absl::StripSuffix(absl::StripPrefix(parameter.name, "["), "]"));
}

void Declare(const Parameter& parameter, CLI::App& app) {
  const std::string help = HelpText(parameter);
  if (*parameter.name != '-') {
    app.add_option(BareName(parameter))
        ->description(help)
        ->required(*parameter.name != '[')
        ->option_text(" ");
  } else if (*parameter.value == '\0') {
    app.add_flag(parameter.name)->description(help)->disable_flag_override();
  } else {
    app.add_option(parameter.name)->description(help)->option_text(parameter.value);
  }
}

// An option may also be given to a command further up, as in `npulink --socket PATH status`.
std::string ValueOf(const Parameter& parameter, const CLI::App* app) {
  for (; app != nullptr; app = app->get_parent()) {
    const CLI::Option* const option = app->get_option_no_throw(BareName(parameter));
    if (option != nullptr && option->count() > 0) return option->results().back();
  }
  return parameter.preset;
}

absl::Status Run(int argc, char** argv) {
  CLI::App root("Inspects and measures npulink, which moves KV caches between devices.", "npulink");
  root.get_formatter()->column_width(kHelpIndent);
  root.get_formatter()->label("SUBCOMMAND", "COMMAND");
  root.require_subcommand(0, 1);
  root.set_version_flag("--version", "npulink " NPULINK_VERSION, "Print the version and exit");
  Declare(SocketOption(), root);

  std::map<std::string, CLI::App*> apps = {{"", &root}};
  for (const auto& [name, command] : Registration::commands()) {
    const size_t space = name.rfind(' ');
    CLI::App* const parent = apps.at(space == std::string::npos ? "" : name.substr(0, space));
    CLI::App* const app = parent->add_subcommand(name.substr(space + 1), command.summary);
    app->group(command.summary.empty() ? "" : "Commands");
    for (const Parameter& parameter : command.parameters) Declare(parameter, *app);
    apps[name] = app;
  }

  try {
    root.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    root.exit(help_or_version);
    return absl::OkStatus();
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(absl::StrCat(error.what(), "\nSee --help."));
  }

  for (const auto& [name, command] : Registration::commands()) {
    if (command.run == nullptr || !apps[name]->parsed()) continue;
    std::map<std::string, std::string> values;
    for (const Parameter& parameter : command.parameters) {
      values[BareName(parameter)] = ValueOf(parameter, apps[name]);
    }
    return command.run(Arguments(std::move(values)));
  }
  std::cerr << root.help();
  return absl::InvalidArgumentError("name a command");
}

}  // namespace
}  // namespace npulink::cli

int main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): no thread has started.
  absl::Status status = npulink::cli::Run(argc, argv);
  if (!std::cout.flush()) status.Update(absl::UnavailableError("cannot write the output"));
  if (status.ok()) return 0;
  const char* prefix = "npulink: ";
  for (const absl::string_view line : absl::StrSplit(status.message(), '\n')) {
    std::cerr << std::exchange(prefix, "  ") << npulink::cli::ForTerminal(line) << '\n';
  }
  return absl::IsInvalidArgument(status) ? 2 : 1;
}
