// Installs this build, and builds and runs programs with nothing but what was installed.

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;
using Catch::Matchers::StartsWith;

// A sanitized library loads only into a sanitized program.
#ifdef __SANITIZE_ADDRESS__
constexpr const char* kCompilerFlags = "-fsanitize=address,undefined";
#else
constexpr const char* kCompilerFlags = "";
#endif

// A prefix that was moved after it was installed, and a folder to work in beside it.
class Installation {
 public:
  Installation() {
    // Naming the component keeps the manifest of the user's own installation as it is.
    Shell(absl::StrCat("cmake --install '", BuildPath(""),
                       "' --component Unspecified --prefix \"$PWD/staged\" && mv staged prefix"));
  }

  std::string Path(const std::string& name) const { return folder_.Path(name); }

  void CopyIn(const std::string& source) const {
    std::filesystem::copy(SourcePath(source), folder_.path());
  }

  // The script must succeed. Returns its output.
  std::string Shell(const std::string& script, Environment environment = {}) const {
    environment["PKG_CONFIG_PATH"] = Path("prefix/lib/pkgconfig");
    environment["CXXFLAGS"] = kCompilerFlags;
    const Finished finished = Run({"sh", "-ec", "cd " + folder_.path() + "\n" + script},
                                  environment, std::chrono::minutes(2));
    INFO(script << ": " << finished);
    REQUIRE(finished.exit_code == 0);
    return finished.out;
  }

 private:
  TempDir folder_;
};

TEST_CASE("What is installed needs neither the checkout nor the build folder") {
  const Installation installed;
  CHECK_THAT(installed.Shell("find prefix -type f \\( -path '*/bin/*' -o -name '*.so' -o "
                             "-name '*.so.*' \\) |"
                             "xargs ldd"),
             Contains("libllm_datadist") && !Contains("not found") && !Contains(BuildPath("")));
  CHECK_THAT(installed.Shell("cat prefix/lib/pkgconfig/* prefix/lib/cmake/npulink/*"),
             !Contains(SourcePath("")) && !Contains(BuildPath("")));
  CHECK_THAT(installed.Shell("prefix/bin/npulink --help"), Contains("demo"));
}

TEST_CASE("The vendor's names are seen only by programs that ask for them") {
  const Installation installed;
  for (const std::string& name : ListFolder(installed.Path("prefix/include"))) {
    CHECK_THAT(name, StartsWith("npulink"));
  }
  for (const std::string& name : ListFolder(installed.Path("prefix/lib"))) {
    if (!std::filesystem::is_directory(installed.Path("prefix/lib/" + name))) {
      CHECK_THAT(name, StartsWith("libnpulink"));
    }
  }

  // Stands for CANN's own library, on the path that CANN's set-up script exports.
  installed.Shell("mkdir cann && c++ -shared -x c++ /dev/null -o cann/libllm_datadist.so");
  installed.Shell(R"(
    c++ $CXXFLAGS -x c++ - -o without_acl $(pkg-config --cflags --libs npulink-cann-comm) <<END
#include <llm_datadist/llm_datadist.h>
#if __has_include(<acl/acl.h>)
#error ACL is on the include path
#endif
int main() { llm_datadist::LlmDataDist datadist(1, llm_datadist::LlmRole::kPrompt); }
END
    LD_LIBRARY_PATH=$PWD/cann ./without_acl)");
  CHECK_THAT(installed.Shell("LD_LIBRARY_PATH=$PWD/cann ldd prefix/bin/npulink"),
             Contains("npulink/comm/libllm_datadist.so"));
  CHECK_THAT(installed.Shell("ldd without_acl"), !Contains("libacl") && !Contains("libascend"));
}

TEST_CASE("A HIXL program builds with pkg-config, and with the libraries that Mooncake names") {
  const Installation installed;
  const Daemon daemon;
  installed.CopyIn("client/examples/hixl_read.cc");
  installed.Shell("c++ $CXXFLAGS -c hixl_read.cc $(pkg-config --cflags npulink-cann)");
  for (const char* libraries : {"$(pkg-config --libs npulink-cann)",
                                "$(pkg-config --libs-only-L --libs-only-other npulink-cann) "
                                "-lascendcl -lmetadef -lcann_hixl"}) {
    CHECK(installed.Shell(absl::StrCat("c++ $CXXFLAGS hixl_read.o ", libraries, " && ./a.out"),
                          daemon.ClientEnvironment()) == "read and verified 1048576 bytes\n");
  }
}

TEST_CASE("A vendor program built with pkg-config alone links, pulls and unlinks") {
  const Installation installed;
  installed.CopyIn("client/examples/pull_kv_cache.cc");
  const ClusterConfig config;
  const auto daemon_command = [&](const std::string& node) -> std::vector<std::string> {
    return {installed.Path("prefix/bin/npulinkd"),
            "--config",
            config.path(),
            "--node-id",
            node,
            "--socket",
            installed.Path(node + ".sock")};
  };
  const Process first(daemon_command("0"));
  const Process second(daemon_command("1"));
  WaitUntilServing(first, installed.Path("0.sock"));
  WaitUntilServing(second, installed.Path("1.sock"));

  for (const char* string_abi : {"0", "1"}) {
    CAPTURE(string_abi);
    installed.Shell(absl::StrCat(
        "c++ $CXXFLAGS -Wall -Wextra -Werror -Wfloat-equal -ftrapv -O2 -D_GLIBCXX_USE_CXX11_ABI=",
        string_abi, " pull_kv_cache.cc -o example $(pkg-config --cflags --libs npulink-cann)"));
    Process prefill({installed.Path("example"), "prefill", "127.0.0.1", "26000"},
                    {{"NPULINK_SOCKET", installed.Path("0.sock")}});
    REQUIRE(prefill.ReadLine() == "ready");
    CHECK(installed.Shell("./example decode 127.0.0.1 26000",
                          {{"NPULINK_SOCKET", installed.Path("1.sock")}}) ==
          "pulled and verified 393216 bytes\n");
    prefill.Signal(SIGTERM);
    CHECK(prefill.Wait() == 0);
  }
}

TEST_CASE("An ADXL program builds with CMake's targets, and in a tree like CANN's") {
  const Installation installed;
  installed.CopyIn("tests/integration/vendor_consumer");
  const std::string build = GENERATE(
      "cmake -S . -B out -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix >&2; cmake --build out >&2",
      "eval \"$(bash -c '. \"$0\"/set_env.sh; sh -c export' $(pkg-config --variable=ascend_home "
      "npulink-cann))\"\n"
      "home=$ASCEND_HOME_PATH/$(uname -m)-linux; mkdir out\n"
      "c++ $CXXFLAGS -D_GLIBCXX_USE_CXX11_ABI=0 adxl.cc -o out/adxl -I$home/include -lascendcl "
      "-lacl_rt_headers -lllm_datadist -lmetadef");
  const Daemon daemon;
  CHECK(installed.Shell(build + "\nout/adxl", daemon.ClientEnvironment()) ==
        "read, written and notified\n");
}

TEST_CASE("A native program builds with find_package and with pkg-config") {
  const Installation installed;
  installed.CopyIn("tests/integration/consumer");
  installed.Shell(
      GENERATE("cmake -S . -B out -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix && cmake --build out",
               "mkdir out && c++ $CXXFLAGS consumer.cc -o out/consumer $(pkg-config --cflags "
               "--libs npulink)"));
  const Daemon daemon;
  CHECK(installed.Shell("out/consumer", daemon.ClientEnvironment()) == "a block of a KV cache\n");
}

}  // namespace
}  // namespace npulink::test
