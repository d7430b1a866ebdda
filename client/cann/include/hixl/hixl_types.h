// The types, codes and option names of HIXL. docs/vendor/hixl.md says what each option does.

#ifndef NPULINK_CANN_HIXL_HIXL_TYPES_H_
#define NPULINK_CANN_HIXL_HIXL_TYPES_H_

#include <cstddef>
#include <cstdint>

#include "external/ge_common/api_error_codes.h"

namespace hixl {

using Status = uint32_t;
using AscendString = ge::AscendString;
using MemHandle = void*;
using TransferReq = void*;

constexpr Status SUCCESS = 0U;
constexpr Status PARAM_INVALID = 103900U;
constexpr Status TIMEOUT = 103901U;
constexpr Status NOT_CONNECTED = 103902U;
constexpr Status ALREADY_CONNECTED = 103903U;
constexpr Status NOTIFY_FAILED = 103904U;
constexpr Status UNSUPPORTED = 103905U;
constexpr Status RESOURCE_EXHAUSTED = 203900U;
constexpr Status FAILED = 503900U;

constexpr char OPTION_AUTO_CONNECT[] = "AutoConnect";
constexpr char OPTION_BUFFER_POOL[] = "BufferPool";
constexpr char OPTION_ENABLE_USE_FABRIC_MEM[] = "EnableUseFabricMem";
constexpr char OPTION_GLOBAL_RESOURCE_CONFIG[] = "GlobalResourceConfig";
constexpr char OPTION_LOCAL_COMM_RES[] = "LocalCommRes";
constexpr char OPTION_RDMA_SERVICE_LEVEL[] = "RdmaServiceLevel";
constexpr char OPTION_RDMA_TRAFFIC_CLASS[] = "RdmaTrafficClass";

constexpr int32_t FEATURE_NOT_SUPPORTED = 0;
constexpr int32_t FEATURE_SUPPORTED = 1;

enum FeatureType : int32_t { AUTO_CONNECT, CLIENT_SERVER_COMM };

enum MemType : uint32_t { MEM_DEVICE, MEM_HOST };

// READ fills local memory, and WRITE the peer's.
enum TransferOp : uint32_t { READ, WRITE };

// TIMEOUT is never reported.
enum class TransferStatus { WAITING, COMPLETED, TIMEOUT, FAILED };

enum class AsyncConnectStatus {
  NOT_CONNECT,
  CONNECT_PENDING,
  CONNECTING,
  CONNECTED,
  CONNECT_FAILED,
  DISCONNECT_PENDING,
  DISCONNECTING,
};

struct MemDesc {
  uintptr_t addr;
  size_t len;
  uint8_t reserved[128] = {};
};

struct TransferOpDesc {
  uintptr_t local_addr;
  // In the peer's process.
  uintptr_t remote_addr;
  size_t len;
};

struct TransferArgs {
  // Comes back in the request's TransferResult.
  const void* user_data = nullptr;
  uint8_t reserved[120] = {};
};

struct GetTransferStatusArgs {
  uint32_t max_query_count = UINT32_MAX;
  bool skip_waiting = false;
  uint8_t reserved[123] = {};
};

struct TransferResult {
  TransferReq req = nullptr;
  const void* user_data = nullptr;
  TransferStatus status = TransferStatus::WAITING;
  uint8_t reserved[108] = {};
};

// Each holds at most 1,024 bytes.
struct NotifyDesc {
  AscendString name;
  AscendString notify_msg;
};

}  // namespace hixl

#endif  // NPULINK_CANN_HIXL_HIXL_TYPES_H_
