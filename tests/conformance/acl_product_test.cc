// The calls that each product offers, and ACL beside other processes.

#include "tests/conformance/party.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

aclrtStream party_stream;

TEST_CASE("Each product offers the failure modes and the unlink that its table lists") {
  const auto [product, soc, default_stream, unlink] =
      GENERATE(table<std::string, std::string, bool, bool>({
          {"any", "Ascend910B1", true, true},
          {"atlas-350", "Ascend950PR_9579", true, false},
          {"a3", "Ascend910_9391", true, true},
          {"a2-inference", "Ascend910B4", true, true},
          {"a2-training", "Ascend910B1", true, false},
          {"200i-a2", "Ascend310B1", false, false},
          {"inference", "Ascend310P3", false, false},
          {"training", "Ascend910A", false, false},
      }));
  CAPTURE(product);
  const Daemon daemon({"--product", product});
  const std::string refusal = "the product " + product + " does not support ";
  Party p(daemon.ClientEnvironment(), kP);
  Party d(daemon.ClientEnvironment(), kD);
  CHECK(IN(d, app.output = aclrtGetSocName(), 0).output == soc);

  REQUIRE(IN(p, app.dist->Initialize(app.ServerOptions())) == LLM_SUCCESS);
  REQUIRE(IN(d, app.dist->Initialize(app.ClientOptions())) == LLM_SUCCESS);
  REQUIRE(IN(d, app.Link()) == LLM_SUCCESS);
  if (unlink) {
    CHECK(IN(d, app.Unlink()) == LLM_SUCCESS);
  } else {
    const Error refused{LLM_FEATURE_NOT_ENABLED, refusal + "UnlinkLlmClusters"};
    CHECK(IN(d, app.Unlink()) == refused);
    CHECK(IN(d, app.ForceUnlink()) == refused);
    CHECK(IN(d, app.Link()) == LLM_ALREADY_LINK);
  }

  // Initialize has made the device current.
  REQUIRE(IN(d, aclrtCreateStream(&party_stream)) == ACL_SUCCESS);
  CHECK(IN(d, aclrtSetStreamFailureMode(party_stream, ACL_STOP_ON_FAILURE)) == ACL_SUCCESS);
  const Outcome on_default = IN(d, aclrtSetStreamFailureMode(nullptr, ACL_STOP_ON_FAILURE));
  if (default_stream) {
    CHECK(on_default == ACL_SUCCESS);
  } else {
    CHECK(on_default == Error{107000, refusal + "aclrtSetStreamFailureMode"});
  }
}

TEST_CASE("A stream's handle means nothing in another process") {
  const Daemon daemon;
  Party owner(daemon.ClientEnvironment(), kP);
  Party other(daemon.ClientEnvironment(), kD);
  for (Party* party : {&owner, &other}) {
    REQUIRE(IN(*party, aclrtSetDevice(0), aclrtCreateStream(&party_stream)) == ACL_SUCCESS);
  }
  const uintptr_t handle = std::stoull(
      IN(owner, app.output = std::to_string(reinterpret_cast<uintptr_t>(party_stream)), 0).output);
  CHECK(IN(other, aclrtSetStreamFailureMode(reinterpret_cast<void*>(handle), 1)) == 107017);
  CHECK(IN(other, aclrtDestroyStream(reinterpret_cast<void*>(handle))) == 107017);
  CHECK(IN(owner, aclrtSetStreamFailureMode(party_stream, 0)) == ACL_SUCCESS);
}

TEST_CASE("A program can clean up its streams after its daemon has died") {
  Daemon daemon;
  Party party(daemon.ClientEnvironment(), kP);
  static void* word;
  REQUIRE(IN(party, aclrtSetDevice(0), aclrtCreateStream(&party_stream)) == ACL_SUCCESS);
  REQUIRE(IN(party, aclrtMallocHost(&word, 8), aclrtMemset(word, 8, 0, 8),
             aclrtValueWait(word, 1, ACL_STREAM_WAIT_VALUE_EQ, party_stream)) == ACL_SUCCESS);
  daemon.Kill();
  CHECK(IN(party, aclrtSynchronizeStream(party_stream)) == 507899);
  CHECK(IN(party, aclrtDestroyStream(party_stream)) == ACL_SUCCESS);
  CHECK(IN(party, aclrtResetDevice(0)) == ACL_SUCCESS);
}

}  // namespace
}  // namespace npulink::test
