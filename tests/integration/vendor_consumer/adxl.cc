// Uses every call of ADXL. Like the vendor's examples, it includes no standard header itself.

#include "acl/acl.h"
#include "adxl/adxl_engine.h"
#include "ge/llm_engine_types.h"

namespace {

// Mooncake declares the class itself, and so relies on these.
static_assert(sizeof(adxl::AdxlEngine) == sizeof(void*) && sizeof(adxl::MemDesc) == 144);
static_assert(sizeof(aclrtPtrAttributes) == 28 && sizeof(aclrtErrorInfo) == 2576);
static_assert(ACL_BF16 == 27 && ACL_FORMAT_FRACTAL_NZ == 29);
GE_ERRORNO_DEFINE(0b01, 0b01, 0b000, 8, 11, kNoFreeBlock, 18);
static_assert(kNoFreeBlock == ge::LLM_NO_FREE_BLOCK);

void Expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void Run() {
  const char* const name = "127.0.0.1:26000";
  adxl::AdxlEngine server;
  adxl::AdxlEngine client;
  int32_t supported = 0;
  adxl::AdxlEngine::GetCapability(adxl::AUTO_CONNECT, supported);
  Expect(supported == adxl::FEATURE_SUPPORTED && aclrtSetDevice(0) == ACL_SUCCESS, "set-up");
  Expect(server.Initialize(name, {{adxl::OPTION_BUFFER_POOL, "0:0"}}) == adxl::SUCCESS, "server");
  Expect(client.Initialize("127.0.0.1", {}) == adxl::SUCCESS, "client");

  std::string served = "abcdefgh";
  std::string own = "12345678";
  const auto there = reinterpret_cast<uintptr_t>(served.data());
  const auto here = reinterpret_cast<uintptr_t>(own.data());
  adxl::MemHandle handle = nullptr;
  Expect(client.RegisterMem({here, 8}, adxl::MEM_HOST, handle) == adxl::SUCCESS, "register");
  Expect(server.RegisterMem({there, 8}, adxl::MEM_HOST, handle) == adxl::SUCCESS, "register");
  Expect(client.Connect(name, 10000) == adxl::SUCCESS, "connect");
  Expect(client.TransferSync(name, adxl::READ, {{here, there + 4, 4}}, 10000) == adxl::SUCCESS,
         "read");
  adxl::TransferReq request = nullptr;
  Expect(
      client.TransferAsync(name, adxl::WRITE, {{here + 4, there, 2}}, {}, request) == adxl::SUCCESS,
      "write");
  auto status = adxl::TransferStatus::WAITING;
  while (status == adxl::TransferStatus::WAITING) client.GetTransferStatus(request, status);
  Expect(status == adxl::TransferStatus::COMPLETED && own == "efgh5678" && served == "56cdefgh",
         "bytes");

  std::vector<adxl::NotifyDesc> notifies(1);
  Expect(client.SendNotify(name, {llm::kPrompt, "done"}, 10000) == adxl::SUCCESS, "notify");
  server.GetNotifies(notifies);
  Expect(notifies.size() == 2 && notifies[1].name == "Prompt" && notifies[1].notify_msg != "",
         "notifies");

  Expect(server.DeregisterMem(handle) == adxl::SUCCESS, "deregister");
  Expect(client.TransferSync(name, adxl::READ, {{here, there, 4}}, 10000) == adxl::PARAM_INVALID,
         "refusal");
  Expect(client.Disconnect(name, 10000) == adxl::SUCCESS, "disconnect");
  client.Finalize();
  Expect(client.Connect(name) == adxl::FAILED, "finalize");
}

}  // namespace

int main() {
  try {
    Run();
    std::cout << "read, written and notified\n";
    return 0;
  } catch (const std::runtime_error& error) {
    std::cerr << error.what() << " failed\n";
    return 1;
  }
}
