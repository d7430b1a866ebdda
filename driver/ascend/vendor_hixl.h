// The C API of the vendor's HIXL library, with which the daemon drives the cards' own ports.

#ifndef NPULINK_DRIVER_ASCEND_VENDOR_HIXL_H_
#define NPULINK_DRIVER_ASCEND_VENDOR_HIXL_H_

#include <array>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_acl.h"

namespace npulink::driver {

// Every call needs the card's context to be current.
struct VendorHixl {
  struct Endpoint {
    // Only RoCE is asked for, since HCCS refuses memory that was imported.
    int32_t protocol = 1;
    // This is 0 for IPv4, and 1 for IPv6.
    int32_t address_type = 0;
    std::array<uint8_t, 36> address{};
    // This stands for a device.
    int32_t location = 0;
    uint32_t physical_id = 0;
    std::array<uint8_t, 108> reserved{};
  };
  struct Config {
    const char* json = nullptr;
    std::array<uint8_t, 120> reserved{};
  };
  struct Server {
    const Endpoint* endpoints = nullptr;
    const char* ip = nullptr;
    uint32_t port = 0;
    uint32_t endpoint_count = 1;
    std::array<uint8_t, 104> reserved{};
  };
  struct Client {
    const Endpoint* local = nullptr;
    const Endpoint* remote = nullptr;
    const char* server_ip = nullptr;
    uint32_t server_port = 0;
    uint8_t traffic_class = 0;
    uint8_t service_level = 0;
    std::array<uint8_t, 98> reserved{};
  };
  struct Memory {
    // This stands for device memory.
    int32_t type = 0;
    void* address = nullptr;
    uint64_t size = 0;
  };
  struct Piece {
    void* remote = nullptr;
    void* local = nullptr;
    uint64_t bytes = 0;
  };
  static constexpr int kWaiting = 0;
  static constexpr int kCompleted = 1;

  // Loads the library that lies beside the runtime, for good.
  static absl::StatusOr<VendorHixl> Load(const VendorAcl& acl);
  static absl::StatusOr<Endpoint> EndpointOf(int physical_id, const std::string& ip);

  void* library = nullptr;
  VendorCall<const Server*, const Config*, void**> create_server{library, "HixlCSServerCreate"};
  VendorCall<void*, const char*, const Memory*, void**> serve_memory{library, "HixlCSServerRegMem"};
  VendorCall<void*, uint32_t> listen{library, "HixlCSServerListen"};
  VendorCall<void*> destroy_server{library, "HixlCSServerDestroy"};
  VendorCall<const Client*, const Config*, void**> create_client{library, "HixlCSClientCreate"};
  VendorCall<void*, const char*, const Memory*, void**> register_memory{library,
                                                                        "HixlCSClientRegMem"};
  VendorCall<void*, uint32_t> connect{library, "HixlCSClientConnect"};
  VendorCall<void*, uint32_t, const Piece*, void**> start_read{library,
                                                               "HixlCSClientBatchGetAsync"};
  VendorCall<void*, void*, int*> query{library, "HixlCSClientQueryCompleteStatus"};
  VendorCall<void*> destroy_client{library, "HixlCSClientDestroy"};
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_VENDOR_HIXL_H_
