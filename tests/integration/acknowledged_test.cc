// What a daemon has acknowledged outlasts it, and what was withdrawn stays so.

#include "client/core/api/private.h"
#include "tests/integration/recovery_rig.h"
#include "tests/integration/stream_rig.h"

namespace npulink::test {
namespace {

using extension::Mailbox;
using Texts = std::vector<std::string>;

void RestartFarDaemon(Pair& pair) {
  pair.cluster[pair.far_node].Restart();
  REQUIRE(Eventually([&] {
    return pair.near.endpoint->Resolve(kFar, kPatience).ok() &&
           pair.far.endpoint->Resolve(kNear, kPatience).ok();
  }));
}

TEST_CASE("Notes that were acknowledged outlast the daemon, in order and once") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Mailbox near(*pair.near.endpoint);
  const Mailbox far(*pair.far.endpoint);
  REQUIRE_OK(near.SendNote(kFar, "read", kPatience));
  REQUIRE(Unwrap(far.TakeNotes()) == Texts{"read"});
  REQUIRE_OK(near.SendNote(kFar, "first", kPatience));
  RestartFarDaemon(pair);
  REQUIRE_OK(near.SendNote(kFar, "second", kPatience));
  pair.cluster[pair.far_node].Kill();
  CHECK(Unwrap(far.TakeNotes()) == Texts{"first", "second"});
  RestartFarDaemon(pair);
  CHECK(Unwrap(far.TakeNotes()).empty());
}

TEST_CASE("Labels that were consumed or retracted do not come back with the next daemon") {
  Pair pair(GENERATE(from_range(kLanes)));
  const Mailbox near(*pair.near.endpoint);
  const Mailbox far(*pair.far.endpoint);
  for (const char* name : {"consumed", "retracted", "renewed"})
    REQUIRE_OK(far.Publish(name, "old"));
  REQUIRE_OK(near.Consume(kFar, "renewed", "old", kPatience));
  REQUIRE_OK(far.Publish("renewed", "new"));
  REQUIRE_OK(far.Retract("retracted"));
  REQUIRE_OK(near.Consume(kFar, "consumed", "old", kPatience));
  RestartFarDaemon(pair);
  CHECK(near.LookUp(kFar, "consumed", kPatience).status().code() == Code::kNotFound);
  CHECK(near.LookUp(kFar, "retracted", kPatience).status().code() == Code::kNotFound);
  CHECK(Unwrap(near.LookUp(kFar, "renewed", kPatience)) == "new");
  CHECK_THAT(Unwrap(far.TakeConsumed()), Catch::VectorContains(std::string("consumed")));
}

TEST_CASE("A stop mode that an operator set outlasts the daemon, and its stream") {
  Rig rig;
  std::optional<Stream> chosen = Unwrap(rig.context.CreateStream());
  v1::SetFailureModeRequest request;
  request.set_session_id(rig.List().streams(0).session_id());
  request.set_stream(chosen->id());
  request.set_mode(v1::STOP_ON_FAILURE);
  v1::SetFailureModeResponse response;
  REQUIRE_OK(rig.control->Call(request, response));
  if (GENERATE(false, true)) chosen.reset();

  rig.daemon.Restart();
  REQUIRE(Eventually([&] { return rig.stream.failure_mode().ok(); }));
  if (chosen) CHECK(Unwrap(chosen->failure_mode()) == FailureMode::kStop);
  // The restart itself is a failure of the stream's, if it had work.
  rig.stream.Synchronize(kPatience).IgnoreError();
  rig.gate.Hold(rig.stream);
  REQUIRE_OK(rig.stream.Call(Fails));
  REQUIRE_OK(rig.stream.AddValue(rig.word, 1));
  rig.gate.Open();
  CHECK(absl::IsInternal(rig.stream.Synchronize(kPatience)));
  CHECK(*rig.word == 0);
}

}  // namespace
}  // namespace npulink::test
