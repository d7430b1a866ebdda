// The ACL calls, AscendString, and the libraries and headers as a program's build meets them.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <future>
#include <sstream>
#include <unordered_set>

#include "absl/strings/match.h"
#include "tests/conformance/party.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

aclError MallocAndFree(size_t size) {
  void* memory = nullptr;
  const aclError error = aclrtMalloc(&memory, size, ACL_MEM_MALLOC_HUGE_ONLY);
  return error == ACL_SUCCESS ? aclrtFree(memory) : error;
}

template <typename Body>
auto OnAnotherThread(Body body) {
  return std::async(std::launch::async, body).get();
}

TEST_CASE("A device is current from aclrtSetDevice until its last reset") {
  const Daemon daemon;
  Party party(daemon.ClientEnvironment(), kP);
  const Error no_device{ACL_ERROR_RT_CONTEXT_NULL, "aclrtSetDevice"};

  CHECK(IN(party, MallocAndFree(64)) == no_device);
  CHECK(IN(party, aclrtSetDevice(8)) == Error{ACL_ERROR_RT_INVALID_DEVICEID, "no device 8"});
  CHECK(IN(party, aclrtSetDevice(-1)) == ACL_ERROR_RT_INVALID_DEVICEID);
  CHECK(IN(party, aclrtResetDevice(8)) == ACL_ERROR_RT_INVALID_DEVICEID);

  CHECK(IN(party, aclrtSetDevice(7)) == ACL_SUCCESS);
  CHECK(IN(party, OnAnotherThread([] { return MallocAndFree(64); })).code == no_device.code);
  CHECK(IN(party, OnAnotherThread([] { return aclrtSetDevice(7); })) == ACL_SUCCESS);
  CHECK(IN(party, aclrtResetDevice(7)) == ACL_SUCCESS);
  CHECK(IN(party, MallocAndFree(64)) == ACL_SUCCESS);
  CHECK(IN(party, aclrtResetDevice(7)) == ACL_SUCCESS);
  CHECK(IN(party, MallocAndFree(64)) == no_device);
}

TEST_CASE("ACL memory holds what is copied to it") {
  const Daemon daemon;
  Party party(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(party, aclrtSetDevice(0)) == ACL_SUCCESS);

  const Outcome copied = party.Run([](App& app) {
    void* device = nullptr;
    void* host = nullptr;
    app.output.assign(8, '-');
    for (const aclError error : {
             aclrtMalloc(&device, 5, ACL_MEM_MALLOC_NORMAL_ONLY),
             aclrtMallocHost(&host, 5),
             aclrtMemcpy(device, 5, "bytes", 5, ACL_MEMCPY_HOST_TO_DEVICE),
             aclrtMemcpy(host, 5, device, 5, ACL_MEMCPY_DEVICE_TO_HOST),
             aclrtMemcpy(app.output.data(), 8, host, 5, ACL_MEMCPY_HOST_TO_HOST),
             aclrtFree(device),
             aclrtFreeHost(host),
         }) {
      if (error != ACL_SUCCESS) return error;
    }
    for (void* memory : {device, host})
      app.rets.push_back(reinterpret_cast<uintptr_t>(memory) % 64);
    return ACL_SUCCESS;
  });
  CHECK(copied == ACL_SUCCESS);
  CHECK(copied.output == "bytes---");
  CHECK(copied.rets == Rets{0, 0});
}

TEST_CASE("ACL memory calls check their arguments") {
  const Daemon daemon;
  Party party(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(party, aclrtSetDevice(0)) == ACL_SUCCESS);
  static std::array<char, 4> buffer;
  static void* result;

  CHECK(IN(party, MallocAndFree(0)) ==
        Error{ACL_ERROR_INVALID_PARAM, "aclrtMalloc: the size is 0"});
  CHECK(IN(party, MallocAndFree(SIZE_MAX)) == ACL_ERROR_RT_MEMORY_ALLOCATION);
  CHECK(IN(party, aclrtMalloc(nullptr, 1, ACL_MEM_MALLOC_HUGE_FIRST)) == ACL_ERROR_INVALID_PARAM);
  CHECK(IN(party, aclrtMallocHost(&result, 0)) == ACL_ERROR_INVALID_PARAM);
  CHECK(IN(party, aclrtFree(nullptr)) == ACL_ERROR_INVALID_PARAM);
  CHECK(IN(party, aclrtFreeHost(nullptr)) == ACL_ERROR_INVALID_PARAM);
  CHECK(IN(party, aclrtFree(buffer.data())) == ACL_ERROR_RT_PARAM_INVALID);
  CHECK(IN(party, aclrtMallocHost(&result, 1), aclrtFreeHost(result), aclrtFreeHost(result)) ==
        ACL_ERROR_RT_PARAM_INVALID);

  CHECK(IN(party, aclrtMemcpy(nullptr, 0, nullptr, 0, ACL_MEMCPY_DEFAULT)) == ACL_SUCCESS);
  CHECK(IN(party, aclrtMemcpy(nullptr, 0, "x", 1, ACL_MEMCPY_DEFAULT)) == ACL_ERROR_INVALID_PARAM);
  CHECK(IN(party, aclrtMemcpy(buffer.data(), 4, "x", 1, ACL_MEMCPY_INNER_DEVICE_TO_DEVICE)) ==
        Error{ACL_ERROR_INVALID_PARAM, "kind 6"});
  CHECK(IN(party, aclrtMemcpy(buffer.data(), 4, "bytes", 5, ACL_MEMCPY_DEFAULT)) ==
        Error{ACL_ERROR_RT_PARAM_INVALID, "count 5 is more than destMax 4"});
  CHECK(IN(party, buffer[0]).code == 0);
}

TEST_CASE("The error text belongs to its thread and is read once") {
  REQUIRE(aclGetRecentErrMsg() == nullptr);
  REQUIRE(aclrtFree(nullptr) == ACL_ERROR_INVALID_PARAM);
  CHECK(OnAnotherThread(TakeMessage).empty());

  const char* const text = aclGetRecentErrMsg();
  REQUIRE(text != nullptr);
  // A later failure does not change the text that was handed out.
  REQUIRE(aclrtMallocHost(nullptr, 1) == ACL_ERROR_INVALID_PARAM);
  CHECK(std::string(text) == "aclrtFree: the pointer is null");
  CHECK(TakeMessage() == "aclrtMallocHost: the result pointer is null");
  CHECK(aclGetRecentErrMsg() == nullptr);
}

TEST_CASE("libascendcl shares its state with libacl_rt") {
  void* const library = dlopen(BuildPath("lib/libascendcl.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library != nullptr);
  const auto free_by_old_name = reinterpret_cast<decltype(&aclrtFree)>(dlsym(library, "aclrtFree"));
  REQUIRE(free_by_old_name != nullptr);
  CHECK(free_by_old_name(nullptr) == ACL_ERROR_INVALID_PARAM);
  CHECK(TakeMessage() == "aclrtFree: the pointer is null");
  dlclose(library);
}

TEST_CASE("AscendString copies and compares its text") {
  static_assert(sizeof(AscendString) == sizeof(std::shared_ptr<int>));
  CHECK(std::string(AscendString().GetString()).empty());
  CHECK(AscendString(nullptr) == AscendString(""));

  std::string source = "key=value";
  const AscendString text = source.c_str();
  source.assign(source.size(), 'x');
  CHECK(std::string(text.GetString()) == "key=value");
  CHECK(text.Find("value") == 4);
  CHECK(text.Find("other") == std::string::npos);
  CHECK(AscendString("a\0b", 3).GetLength() == 3);

  const AscendString a = "a";
  const AscendString b("bc", 1);
  CHECK((a < b && b > a && a <= b && b >= a && a != b && b == "b" && a <= "a" && a >= "a"));
  CHECK_FALSE((b < a || a > b || b <= a || a >= b || a == b || a != "a"));
  CHECK(std::unordered_set<AscendString>{a, b, "a"}.size() == 2);
}

TEST_CASE("The vendor libraries export their API and nothing else") {
  const auto [library, prefixes] = GENERATE(table<std::string, std::vector<std::string>>({
      {"llm_datadist", {"adxl::AdxlEngine::", "llm_datadist::LlmDataDist::", "ge::AscendString::"}},
      {"cann_hixl", {"hixl::Hixl::", "ge::AscendString::"}},
      {"metadef", {"ge::AscendString::"}},
      {"acl_rt", {"acl"}},
      {"ascendcl", {"acl"}},
  }));
  const Finished symbols = Run({"nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols",
                                BuildPath("lib/lib" + library + ".so")});
  REQUIRE(symbols.exit_code == 0);
  REQUIRE_FALSE(symbols.out.empty());
  std::istringstream lines(symbols.out);
  for (std::string symbol; std::getline(lines, symbol);) {
    CAPTURE(symbol);
    const auto begins = [&](const std::string& prefix) { return symbol.starts_with(prefix); };
    CHECK(std::any_of(prefixes.begin(), prefixes.end(), begins));
    for (const char* inside : {"basic_string", "cxx11", "::Impl"}) {
      CHECK_FALSE(absl::StrContains(symbol, inside));
    }
  }
}

TEST_CASE("libllm_datadist leaves the choice of ACL to the program") {
  const Finished needed = Run({"ldd", BuildPath("lib/libllm_datadist.so")});
  CHECK(absl::StrContains(needed.out, "libnpulink_cann"));
  CHECK_FALSE(absl::StrContains(needed.out, "libacl_rt"));
  CHECK_FALSE(absl::StrContains(needed.out, "libascendcl"));
}

TEST_CASE("The example runs when it is built like the vendor's samples") {
  const Cluster cluster;
  const std::string example = BuildPath("tests/pull_kv_cache_old_abi");
  const std::vector<std::string> decode = {example, "decode", "127.0.0.1", "26000"};

  const Finished early = Run(decode, cluster[1].ClientEnvironment());
  CHECK(early.exit_code == 1);
  CHECK(absl::StrContains(early.err, "127.0.0.1:26000"));

  Process prefill({example, "prefill", "127.0.0.1", "26000"}, cluster[0].ClientEnvironment());
  REQUIRE(prefill.ReadLine() == "ready");
  const Finished pulled = Run(decode, cluster[1].ClientEnvironment());
  INFO(pulled);
  CHECK(pulled.exit_code == 0);
  CHECK(pulled.out == "pulled and verified 393216 bytes\n");
  prefill.Signal(SIGINT);
  CHECK(prefill.Wait() == 0);
}

}  // namespace
}  // namespace npulink::test
