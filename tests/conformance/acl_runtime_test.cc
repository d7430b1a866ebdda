// ACL's devices, contexts, handles and memory.

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <future>
#include <vector>

#include "client/cann/common/stream_handles.h"
#include "tests/conformance/acl_fixture.h"
#include "tests/support/files.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

TEST_CASE_METHOD(AclFixture, "A pointer's attributes say where it was allocated") {
  REQUIRE(aclrtSetDevice(3) == ACL_SUCCESS);
  char* const device = static_cast<char*>(Malloc(100));
  void* const host = Made(aclrtMallocHost, size_t{100});
  const auto location = [](const void* pointer) {
    aclrtPtrAttributes attributes{};
    REQUIRE(aclrtPointerGetAttributes(pointer, &attributes) == ACL_SUCCESS);
    CHECK(attributes.pageSize >= 4096);
    return std::pair(attributes.location.type, attributes.location.id);
  };
  CHECK(location(device + 99) == std::pair(ACL_MEM_LOCATION_TYPE_DEVICE, 3U));
  CHECK(location(word) == std::pair(ACL_MEM_LOCATION_TYPE_DEVICE, 0U));
  CHECK(location(host).first == ACL_MEM_LOCATION_TYPE_HOST);
  CHECK(location(&device).first == ACL_MEM_LOCATION_TYPE_UNREGISTERED);
  REQUIRE(aclrtFree(device) == ACL_SUCCESS);
  CHECK(location(device).first == ACL_MEM_LOCATION_TYPE_UNREGISTERED);
  CHECK(aclrtFreeHost(host) == ACL_SUCCESS);
  CHECK(aclrtResetDevice(3) == ACL_SUCCESS);
  CHECK(aclrtSetDevice(0) == ACL_SUCCESS);
}

TEST_CASE_METHOD(AclFixture, "A batch of copies is made whole or not at all") {
  std::array<uint32_t, 2> halves = {1, 2};
  std::array<void*, 2> to = {word, static_cast<char*>(word) + 4};
  std::array<void*, 2> from = {&halves[1], halves.data()};
  std::array<size_t, 2> room = {4, 3};
  std::array<size_t, 2> sizes = {4, 4};
  aclrtMemcpyBatchAttr attributes{{0, ACL_MEM_LOCATION_TYPE_DEVICE},
                                  {0, ACL_MEM_LOCATION_TYPE_HOST}};
  size_t first = 0;
  size_t wrong = 0;
  const auto copy = [&] {
    return aclrtMemcpyBatch(to.data(), room.data(), from.data(), sizes.data(), 2, &attributes,
                            &first, 1, &wrong);
  };
  CHECK(copy() == ACL_ERROR_RT_PARAM_INVALID);
  CHECK(wrong == 1);
  CHECK(Word() == 0);
  room[1] = 4;
  CHECK(copy() == ACL_SUCCESS);
  CHECK(wrong == SIZE_MAX);
  CHECK(Word() == 0x1'0000'0002);
  first = 1;
  CHECK(copy() == ACL_ERROR_RT_PARAM_INVALID);
}

TEST_CASE_METHOD(AclFixture, "A device has a physical id, and no fault in its hardware") {
  int32_t physical = -1;
  CHECK(aclrtGetPhyDevIdByLogicDevId(5, &physical) == ACL_SUCCESS);
  CHECK(physical == 5);
  CHECK(aclrtGetPhyDevIdByUserDevId(8, &physical) == ACL_ERROR_RT_INVALID_DEVICEID);
  aclrtErrorInfo info{.errorType = ACL_RT_ERROR_OTHERS};
  CHECK(aclrtGetErrorVerbose(0, &info) == ACL_SUCCESS);
  CHECK(info.errorType == ACL_RT_NO_ERROR);
  CHECK(aclrtGetErrorVerbose(8, &info) == ACL_ERROR_RT_INVALID_DEVICEID);
}

TEST_CASE("aclInit and aclFinalize refuse a repeat and a bad file") {
  CHECK(aclInit(nullptr) == 0);
  CHECK(aclInit(nullptr) == 100002);
  CHECK(aclFinalize() == 0);
  CHECK(aclFinalize() == 100037);

  const TempDir folder;
  for (const std::string& path : {folder.Path("missing.json"), folder.path(),
                                  folder.Write("deep.json", std::string(100'000, '['))}) {
    CHECK(aclInit(path.c_str()) == 100003);
    CHECK_THAT(RecentMessage(), Contains(path));
  }
  CHECK(aclInit(folder.Write("acl.json", R"({"dump": {}})").c_str()) == 0);
  CHECK(aclFinalize() == 0);
}

TEST_CASE("Devices are described before one is set") {
  UseDaemon();
  CHECK(std::string(aclrtGetSocName()) == "Ascend910B4");
  CHECK(Made(aclrtGetRunMode) == ACL_HOST);
  CHECK(Made(aclrtDeviceCanAccessPeer, 0, 1) == 1);

  aclrtStream stream = nullptr;
  int32_t device = 0;
  CHECK(aclrtCreateStream(&stream) == 107002);
  CHECK(aclrtGetDevice(&device) == 107002);
  CHECK(aclrtSynchronizeStream(nullptr) == 107002);
  CHECK(aclrtDeviceEnablePeerAccess(1, 0) == 107002);

  CHECK(aclrtSetDevice(static_cast<int32_t>(Made(aclrtGetDeviceCount))) == 107001);
  CHECK(aclrtFree(nullptr) == 100000);
  CHECK(std::async(std::launch::async, aclrtPeekAtLastError, ACL_RT_THREAD_LEVEL).get() == 0);
  CHECK(aclrtGetLastError(static_cast<aclrtLastErrLevel>(1)) == 100000);
  CHECK(aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL) == 107001);
  CHECK(aclrtGetLastError(ACL_RT_THREAD_LEVEL) == 107001);
  CHECK(aclrtGetLastError(ACL_RT_THREAD_LEVEL) == 0);
}

TEST_CASE_METHOD(AclFixture, "A context brings its device and its default stream") {
  aclrtContext first = Made(aclrtGetCurrentContext);
  aclrtStream first_default = Made(aclrtCtxGetCurrentDefaultStream);
  CHECK(aclrtDestroyContext(first) == 107002);
  CHECK(aclrtDestroyStream(first_default) == 107000);

  aclrtContext second = Made(aclrtCreateContext, 5);
  CHECK(Made(aclrtGetCurrentContext) == second);
  CHECK(Made(aclrtGetDevice) == 5);
  CHECK(Made(aclrtCtxGetCurrentDefaultStream) != first_default);
  uint32_t cores = 0;
  CHECK(aclrtGetResInCurrentThread(ACL_RT_DEV_RES_VECTOR_CORE, &cores) == 0);
  CHECK(cores >= 1);
  CHECK(Increment(stream) == 107003);
  CHECK(aclrtStreamAbort(stream) == 107003);
  CHECK(aclrtDestroyStream(stream) == 107003);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(Read(aclrtStreamQuery, stream) == ACL_STREAM_STATUS_COMPLETE);

  aclrtStream inner = Made(aclrtCreateStream);
  CHECK(Increment(inner) == 0);
  CHECK(aclrtDestroyContext(second) == 0);
  CHECK(Word() == 1);
  CHECK(aclrtSynchronizeStream(inner) == 107017);
  CHECK(Increment(nullptr) == 107002);
  CHECK(aclrtSetCurrentContext(first) == 0);
  CHECK(Made(aclrtGetDevice) == 0);

  CHECK(Increment(stream) == 0);
  CHECK(aclrtResetDevice(0) == 0);
  CHECK(Word() == 2);
  CHECK(aclrtSetCurrentContext(first) == 107017);
  CHECK(aclrtSynchronizeStream(first_default) == 107017);
}

TEST_CASE_METHOD(AclFixture, "Stale, forged and wrong-kind handles change nothing") {
  aclrtEvent event = Made(aclrtCreateEvent);
  aclrtContext context = Made(aclrtGetCurrentContext);
  const std::vector<void*> stale = {Made(aclrtCreateStream), Made(aclrtCreateEvent),
                                    Made(aclrtCreateContext, 0)};
  REQUIRE(aclrtSetCurrentContext(context) == 0);
  REQUIRE(aclrtDestroyStream(stale[0]) == 0);
  REQUIRE(aclrtDestroyEvent(stale[1]) == 0);
  REQUIRE(aclrtDestroyContext(stale[2]) == 0);
  // These would take the place of the stale ones, if places were given again.
  Made(aclrtCreateStream);
  Made(aclrtCreateEvent);

  const auto refuse = [&](void* right, const std::vector<std::function<aclError(void*)>>& calls) {
    std::vector<void*> handles = {stream, event, context, word};
    std::erase(handles, right);
    handles.insert(handles.end(), stale.begin(), stale.end());
    const auto number = reinterpret_cast<uintptr_t>(right);
    for (const uintptr_t forged : {uintptr_t{1}, number + 1, number - 1, number << 1, ~number}) {
      handles.push_back(reinterpret_cast<void*>(forged));
    }
    for (size_t call = 0; call < calls.size(); ++call) {
      CAPTURE(call);
      for (void* handle : handles) CHECK(calls[call](handle) == 107017);
    }
  };
  aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
  uint64_t timestamp = 7;
  refuse(
      stream,
      {aclrtDestroyStream, aclrtDestroyStreamForce, aclrtSynchronizeStream, aclrtStreamAbort,
       aclrtStreamStop, [&](void* s) { return aclrtStreamQuery(s, &status); },
       [&](void* s) { return aclrtSetStreamFailureMode(s, 1); },
       [&](void* s) { return aclrtMemsetAsync(word, 8, 1, 8, s); },
       [&](void* s) { return aclrtRecordEvent(event, s); },
       [&](void* s) { return aclrtSubscribeReport(1, s); }, [&](void* s) { return Increment(s); }});
  refuse(event, {aclrtDestroyEvent, aclrtSynchronizeEvent,
                 [&](void* e) { return aclrtRecordEvent(e, stream); },
                 [&](void* e) { return aclrtResetEvent(e, stream); },
                 [&](void* e) { return aclrtStreamWaitEvent(stream, e); },
                 [&](void* e) { return aclrtEventGetTimestamp(e, &timestamp); }});
  refuse(context, {aclrtDestroyContext, aclrtSetCurrentContext});

  CHECK(aclrtSynchronizeDevice() == 0);
  CHECK(status == ACL_STREAM_STATUS_RESERVED);
  CHECK(timestamp == 7);
  CHECK(Word() == 0);
  CHECK(Made(aclrtGetCurrentContext) == context);
  CHECK(Read(aclrtQueryEventStatus, event) == ACL_EVENT_RECORDED_STATUS_NOT_READY);
  CHECK(aclrtSetStreamFailureMode(stream, 0) == 0);
}

TEST_CASE_METHOD(AclFixture, "A null pointer or handle is refused") {
  size_t size = 0;
  CHECK_THAT((std::vector{aclrtCreateStream(nullptr),
                          aclrtDestroyStream(nullptr),
                          aclrtDestroyStreamForce(nullptr),
                          aclrtStreamQuery(stream, nullptr),
                          aclrtStreamGetId(stream, nullptr),
                          aclrtCreateEvent(nullptr),
                          aclrtDestroyEvent(nullptr),
                          aclrtRecordEvent(nullptr, stream),
                          aclrtSynchronizeEvent(nullptr),
                          aclrtCreateContext(nullptr, 0),
                          aclrtDestroyContext(nullptr),
                          aclrtSetCurrentContext(nullptr),
                          aclrtGetDeviceCount(nullptr),
                          aclrtGetMemInfo(ACL_HBM_MEM, &size, nullptr),
                          aclrtMemset(nullptr, 1, 0, 1),
                          aclrtValueWrite(nullptr, 0, 0, stream),
                          aclrtLaunchHostFunc(stream, nullptr, nullptr),
                          aclrtLaunchCallback(nullptr, nullptr, ACL_CALLBACK_BLOCK, stream),
                          aclrtSetStreamAttribute(stream, ACL_STREAM_ATTR_FAILURE_MODE, nullptr),
                          aclrtRegStreamStateCallback(nullptr, nullptr, nullptr)}),
             Catch::Matchers::Equals(std::vector(20, 100000)));
}

TEST_CASE_METHOD(AclFixture, "Other libraries of the process share ACL's streams") {
  void* const library = dlopen(BuildPath("lib/libascendcl.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library != nullptr);
  const auto set_by_old_name = reinterpret_cast<decltype(&aclrtSetStreamFailureMode)>(
      dlsym(library, "aclrtSetStreamFailureMode"));
  CHECK(set_by_old_name(stream, ACL_STOP_ON_FAILURE) == 0);
  dlclose(library);
  CHECK(ModeOf(stream) == ACL_STOP_ON_FAILURE);

  const Stream native = Unwrap(Unwrap(cann::CurrentContext()).CreateStream());
  void* const handle = cann::PublishStream(native);
  CHECK(aclrtDestroyStream(handle) == 107000);
  REQUIRE_OK(native.Call([] { return absl::UnavailableError("no tokens"); }));
  CHECK(aclrtSynchronizeStream(handle) == ACL_ERROR_RT_AICPU_EXCEPTION);
  CHECK_THAT(RecentMessage(), Contains("no tokens"));
  cann::WithdrawStream(handle);
  CHECK(aclrtSynchronizeStream(handle) == 107017);
}

TEST_CASE_METHOD(AclFixture, "Queued copies move the bytes in order") {
  constexpr size_t kBytes = 70'001;
  std::string text(kBytes, 0);
  std::generate(text.begin(), text.end(), [n = 0]() mutable { return n++ % 251; });
  std::string back(kBytes, '-');
  void* const device = Malloc(kBytes);
  auto* const pinned = static_cast<char*>(Made(aclrtMallocHost, kBytes));
  const auto copy = [&](void* to, const void* from, aclrtMemcpyKind kind) {
    return aclrtMemcpyAsync(to, kBytes, from, kBytes, kind, stream);
  };
  CHECK(aclrtMemsetAsync(device, kBytes, 1, kBytes, stream) == 0);
  CHECK(copy(device, text.data(), ACL_MEMCPY_HOST_TO_DEVICE) == 0);
  CHECK(aclrtMemsetAsync(device, kBytes, 0x100 + 'f', 3, stream) == 0);
  CHECK(copy(back.data(), device, ACL_MEMCPY_DEVICE_TO_HOST) == 0);
  CHECK((back == text.replace(0, 3, "fff")));

  REQUIRE(aclrtMemset(pinned, kBytes, '-', kBytes) == 0);
  const Hold hold(stream);
  CHECK(copy(pinned, device, ACL_MEMCPY_DEVICE_TO_HOST) == 0);
  CHECK(pinned[0] == '-');
  hold.Release();
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK((std::string(pinned, kBytes) == text));

  CHECK(copy(pinned, text.data(), ACL_MEMCPY_HOST_TO_HOST) == 207000);
  CHECK(aclrtMemcpyAsync(nullptr, 0, nullptr, 0, ACL_MEMCPY_DEFAULT, stream) == 0);
  CHECK(aclrtMemcpyAsync(word, 8, device, 9, ACL_MEMCPY_DEFAULT, stream) == 107000);
  CHECK(aclrtMemsetAsync(word, 8, 0, 9, stream) == 107000);
  CHECK(aclrtFree(device) == 0);
  CHECK(aclrtFreeHost(pinned) == 0);
}

TEST_CASE_METHOD(AclFixture, "Memory that was freed or is too short is refused") {
  const size_t size = GENERATE(64, 4 << 20);
  void* const freed = Malloc(size);
  REQUIRE(aclrtFree(freed) == 0);
  CHECK(aclrtMemcpy(word, 8, freed, 8, ACL_MEMCPY_DEVICE_TO_DEVICE) == 107000);
  CHECK(aclrtMemcpyAsync(word, 8, freed, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, stream) == 107000);
  CHECK(aclrtMemset(freed, 8, 1, 8) == 107000);
  CHECK(aclrtMemsetAsync(freed, 8, 1, 8, stream) == 107000);
  CHECK(aclrtMemset(word, 9, 1, 9) == 107000);
  CHECK(aclrtSynchronizeStream(stream) == 0);
  CHECK(Word() == 0);
}

TEST_CASE_METHOD(AclFixture, "aclrtGetMemInfo follows allocations") {
  size_t before = 0;
  size_t after = 0;
  size_t total = 0;
  REQUIRE(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total) == 0);
  void* const memory = Malloc(8 << 20);
  REQUIRE(aclrtGetMemInfo(ACL_HBM_MEM, &after, &total) == 0);
  CHECK(before <= total);
  CHECK(before - after == 8 << 20);
  CHECK(aclrtGetMemInfo(ACL_DDR_MEM, &after, &total) == 0);
  CHECK(after + total == 0);
  CHECK(aclrtFree(memory) == 0);
}

}  // namespace
}  // namespace npulink::test
