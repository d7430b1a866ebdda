#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#include <optional>

#include "tests/support/child.h"
#include "tests/support/verdict.h"

namespace {

// SKIP_RETURN_CODE in tests/CMakeLists.txt.
constexpr int kSkippedExitCode = 77;

class FailureListener : public Catch::TestEventListenerBase {
 public:
  using TestEventListenerBase::TestEventListenerBase;

  bool assertionEnded(const Catch::AssertionStats& stats) override {
    if (!stats.assertionResult.isOk()) npulink::test::MarkFailed();
    return true;
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(FailureListener)

int main(int argc, char** argv) {
  if (const std::optional<int> code = npulink::test::RunIfChild({argv + 1, argv + argc})) {
    return *code;
  }
  Catch::Session session;
  // A name that matches no case must not pass.
  session.configData().warnings = Catch::WarnAbout::NoTests;
  if (session.run(argc, argv) != 0 || npulink::test::HasFailed()) return 1;
  return npulink::test::WasSkipped() ? kSkippedExitCode : 0;
}
