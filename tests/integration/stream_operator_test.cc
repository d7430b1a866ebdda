// Streams as an operator sees them, and the RPCs with ids that the library would never send.

#include <unistd.h>

#include <filesystem>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/integration/raw_session.h"
#include "tests/integration/stream_rig.h"
#include "tests/support/child.h"

namespace npulink::test {
namespace {

using Catch::Contains;

// Runs the command of docs/cli.md that calls the method, as it is printed there.
Finished CallAsInManual(const std::string& method, const Environment& environment) {
  std::string script;
  const std::string manual = ReadFile(SourcePath("docs/cli.md"));
  for (const absl::string_view line : absl::StrSplit(manual, '\n')) {
    if (absl::StartsWith(line, "target=") || absl::StartsWith(line, "which=") ||
        (absl::StartsWith(line, "grpcurl ") && absl::EndsWith(line, method))) {
      absl::StrAppend(&script, line, "\n");
    }
  }
  return Run({"bash", "-euc", script}, environment);
}

TEST_CASE("A mode that grpcurl sets holds for the client") {
  if (Run({"sh", "-c", "command -v grpcurl"}).exit_code != 0) {
    SKIP_TEST("grpcurl is not on PATH; tests/run installs it where micromamba exists");
  }
  const Rig rig;
  Environment environment = rig.daemon.ClientEnvironment();
  environment["session"] = absl::StrCat(rig.List().streams(0).session_id());
  environment["stream"] = absl::StrCat(rig.stream.id());
  const auto call = [&](const char* method) { return CallAsInManual(method, environment); };
  CHECK_THAT(call("GetFailureMode").out, Contains(R"("mode": "CONTINUE_ON_FAILURE")"));
  CHECK(call("SetFailureMode").exit_code == 0);
  CHECK_THAT(call("GetFailureMode").out, Contains(R"("mode": "STOP_ON_FAILURE")"));
  CHECK_THAT(call("SetFailureMode").err, Contains("AlreadyExists"));

  CHECK(Unwrap(rig.stream.failure_mode()) == FailureMode::kStop);
  CHECK(absl::IsAlreadyExists(rig.stream.SetFailureMode(FailureMode::kContinue)));
  rig.gate.Hold(rig.stream);
  REQUIRE_OK(rig.stream.Call(Fails));
  REQUIRE_OK(rig.stream.AddValue(rig.word, 1));
  rig.gate.Open();
  CHECK(absl::IsInternal(rig.stream.Synchronize(kPatience)));
  CHECK(absl::IsInternal(rig.context.default_stream().AddValue(rig.word, 1)));
  CHECK(*rig.word == 0);
  CHECK_THAT(call("ListStreams").out, Contains("as planned"));
}

TEST_CASE("npulink stream-mode shows a mode, sets it once, and the daemon logs that") {
  const Rig rig;
  const auto stream_mode = [&](const std::string& mode) {
    return Run(
        {ProgramPath("npulink"), "stream-mode", absl::StrCat(rig.List().streams(0).session_id()),
         absl::StrCat(rig.stream.id()), mode},
        rig.daemon.ClientEnvironment());
  };
  CHECK(stream_mode("").out == "continue\n");
  CHECK(stream_mode("halt").exit_code == 2);
  CHECK(stream_mode("stop").out == "stop\n");
  CHECK(Unwrap(rig.stream.failure_mode()) == FailureMode::kStop);
  CHECK(stream_mode("continue").exit_code == 1);
  CHECK_THAT(rig.daemon.Log(), Contains("to stop on failure") && !Contains("to continue"));
}

TEST_CASE("npulink streams shows modes, depths and the task that failed") {
  const Rig rig;
  const Stream waiting = Unwrap(Context::Create(rig.session, 3)).default_stream();
  rig.gate.Hold(waiting);
  REQUIRE_OK(waiting.AddValue(rig.word, 1));
  REQUIRE_OK(rig.stream.SetFailureMode(FailureMode::kStop));
  REQUIRE_OK(rig.stream.Call([] { return absl::NotFoundError("no cache \x1b[2J\xff"); }));
  REQUIRE(absl::IsNotFound(rig.stream.Synchronize(kPatience)));

  const Environment environment = rig.daemon.ClientEnvironment();
  const std::string table = Run({ProgramPath("npulink"), "streams"}, environment).out;
  CHECK_THAT(table,
             Contains("stop (context)") && Contains("stopped by stream 2") &&
                 Contains(R"(stopped: task 1 (host function) failed: no cache \x1b[2J\xff)"));
  CHECK_THAT(table, Catch::Matches(R"([\s\S]* 3 +3 +3 +0 +continue +2\n)"));
  CHECK_THAT(Run({ProgramPath("npulink"), "streams", "--json"}, environment).out,
             Catch::StartsWith("[") && Contains(R"("depth": 2)") &&
                 Contains(R"("kind": "host function")") && Contains(R"("stopped": true)"));
}

TEST_CASE("Stale ids and those of another session reach nothing") {
  const Rig rig;
  const RawSession raw(rig.daemon);
  const uint32_t stale = Unwrap(rig.context.CreateStream()).id();
  const uint32_t session = rig.List().streams(0).session_id();
  const std::string before = rig.List().DebugString();

  v1::SetFailureModeRequest set;
  v1::SetFailureModeResponse response;
  set.set_mode(v1::STOP_ON_FAILURE);
  for (const auto& [session_id, stream] :
       {std::pair(session, stale), {session, 0}, {0, 1}, {session + 1, 1}, {session + 9, 1}}) {
    set.set_session_id(session_id);
    set.set_stream(stream);
    CHECK(absl::IsNotFound(rig.control->Call(set, response)));
  }
  set.set_session_id(session);
  CHECK(absl::IsNotFound(raw.Call<v1::SetFailureModeResponse>(set)));
  set.clear_mode();
  CHECK(absl::IsInvalidArgument(rig.control->Call(set, response)));

  v1::CreateStreamRequest create;
  create.set_context(1);
  create.set_stream(9);
  CHECK(absl::IsNotFound(raw.Call<v1::CreateStreamResponse>(create)));
  v1::DestroyStreamsRequest destroy;
  destroy.add_streams(1);
  CHECK_OK(raw.Call<v1::DestroyStreamsResponse>(destroy));
  CHECK(rig.List().DebugString() == before);
}

const ChildProgram kStranger("stream-stranger", [](const std::vector<std::string>& arguments) {
  if (seteuid(65534) != 0) return 2;
  const auto control = internal::Control::Connect(arguments.at(0));
  if (!control.ok()) return 3;
  v1::ListStreamsResponse list;
  v1::SetFailureModeRequest set;
  v1::SetFailureModeResponse response;
  set.set_session_id(std::stoi(arguments.at(1)));
  set.set_stream(1);
  set.set_mode(v1::STOP_ON_FAILURE);
  const bool blind =
      (*control)->Call(v1::ListStreamsRequest(), list).ok() && list.streams().empty();
  // LeakSanitizer cannot inspect a process that has changed its user.
  _exit(blind && absl::IsNotFound((*control)->Call(set, response)) ? 0 : 1);
});

TEST_CASE("Another user neither sees a stream nor sets its mode") {
  if (geteuid() != 0) SKIP_TEST("only root can act as another user");
  const Rig rig;
  const std::filesystem::path socket = rig.daemon.socket();
  for (const auto& path : {socket, socket.parent_path()}) {
    std::filesystem::permissions(path, std::filesystem::perms::all);
  }
  const std::string session = absl::StrCat(rig.List().streams(0).session_id());
  CHECK(Run(kStranger.Command({socket, session})).exit_code == 0);
  CHECK(rig.List().streams(0).effective_mode() == v1::CONTINUE_ON_FAILURE);
}

}  // namespace
}  // namespace npulink::test
