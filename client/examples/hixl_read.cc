// Two HIXL engines in one process, of which one reads the other's device memory. Between two
// processes the calls are the same, and the server tells the client its buffer's address.
//
//   c++ hixl_read.cc $(pkg-config --cflags --libs npulink-cann)

#include <cstdint>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "acl/acl.h"
#include "hixl/hixl.h"

namespace {

constexpr char kServer[] = "127.0.0.1:16001";
constexpr size_t kBytes = 1 << 20;
constexpr int32_t kTimeoutMs = 10000;

// Success is 0 in both libraries.
void Must(int64_t status) {
  if (status == 0) return;
  const char* cause = aclGetRecentErrMsg();
  throw std::runtime_error(cause != nullptr ? cause : "a call failed");
}

// Returns the engine's registered buffer.
void* Start(hixl::Hixl& engine, const char* name, int32_t device) {
  Must(aclrtSetDevice(device));
  Must(engine.Initialize(name, {}));
  void* buffer = nullptr;
  Must(aclrtMalloc(&buffer, kBytes, ACL_MEM_MALLOC_HUGE_FIRST));
  hixl::MemHandle handle = nullptr;
  Must(engine.RegisterMem({reinterpret_cast<uintptr_t>(buffer), kBytes}, hixl::MEM_DEVICE, handle));
  return buffer;
}

void ReadAndVerify() {
  std::vector<uint32_t> sent(kBytes / sizeof(uint32_t));
  std::iota(sent.begin(), sent.end(), 1);
  hixl::Hixl server;
  void* const source = Start(server, kServer, 0);
  Must(aclrtMemcpy(source, kBytes, sent.data(), kBytes, ACL_MEMCPY_HOST_TO_DEVICE));

  hixl::Hixl client;
  void* const destination = Start(client, "127.0.0.1", 1);
  Must(client.Connect(kServer, kTimeoutMs));
  const hixl::TransferOpDesc whole = {reinterpret_cast<uintptr_t>(destination),
                                      reinterpret_cast<uintptr_t>(source), kBytes};
  Must(client.TransferSync(kServer, hixl::READ, {whole}, kTimeoutMs));

  std::vector<uint32_t> received(sent.size());
  Must(aclrtMemcpy(received.data(), kBytes, destination, kBytes, ACL_MEMCPY_DEVICE_TO_HOST));
  if (received != sent) throw std::runtime_error("the bytes differ");

  client.Finalize();
  server.Finalize();
  Must(aclrtFree(destination));
  Must(aclrtFree(source));
}

}  // namespace

int main() {
  try {
    ReadAndVerify();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  std::printf("read and verified %zu bytes\n", kBytes);
}
