/* The handles and descriptions that all of HCOMM shares. */

#ifndef NPULINK_CANN_HCOMM_HCOMM_RES_DEFS_H_
#define NPULINK_CANN_HCOMM_HCOMM_RES_DEFS_H_

#include <arpa/inet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "hcomm_securec.h"

#define COMM_ADDR_EID_LEN 16U
#define HCOMM_THREAD_CONFIG_MAGIC_WORD 0x0f0f0f2fU
#define HCOMM_THREAD_CONFIG_VERSION 1U

/* An HcclResult of hccl/hccl_types.h: 0, or a failure whose cause aclGetRecentErrMsg gives. */
typedef int32_t HcommResult;

/* No handle is 0, and none is given out twice. */
typedef void* EndpointHandle;
typedef void* HcommMemHandle;
typedef void* HcommSocket;
typedef uint64_t ChannelHandle;
typedef uint64_t ThreadHandle;

typedef enum {
  COMM_ENGINE_RESERVED = -1,
  COMM_ENGINE_CPU = 0,
  COMM_ENGINE_CPU_TS = 1,
  COMM_ENGINE_AICPU = 2,
  COMM_ENGINE_AICPU_TS = 3,
  COMM_ENGINE_AIV = 4,
  COMM_ENGINE_CCU = 5
} CommEngine;

typedef enum {
  COMM_PROTOCOL_RESERVED = -1,
  COMM_PROTOCOL_HCCS = 0,
  COMM_PROTOCOL_ROCE = 1,
  COMM_PROTOCOL_PCIE = 2,
  COMM_PROTOCOL_SIO = 3,
  COMM_PROTOCOL_UB_CTP = 4,
  COMM_PROTOCOL_UBC_CTP = COMM_PROTOCOL_UB_CTP,
  COMM_PROTOCOL_UBC_TP = 5,
  COMM_PROTOCOL_UB_MEM = 6,
  COMM_PROTOCOL_UBOE = 7,
  COMM_PROTOCOL_HCCS_ONLY = 8,
  COMM_PROTOCOL_UB_RTP = 9,
  COMM_PROTOCOL_UBG = COMM_PROTOCOL_UB_RTP
} CommProtocol;

typedef enum {
  COMM_ADDR_TYPE_RESERVED = -1,
  COMM_ADDR_TYPE_IP_V4 = 0,
  COMM_ADDR_TYPE_IP_V6 = 1,
  COMM_ADDR_TYPE_ID = 2,
  COMM_ADDR_TYPE_EID = 3
} CommAddrType;

typedef enum {
  ENDPOINT_LOC_TYPE_RESERVED = -1,
  ENDPOINT_LOC_TYPE_DEVICE = 0,
  ENDPOINT_LOC_TYPE_HOST = 1
} EndpointLocType;

typedef enum {
  COMM_MEM_TYPE_INVALID = -1,
  COMM_MEM_TYPE_DEVICE = 0,
  COMM_MEM_TYPE_HOST = 1
} CommMemType;

typedef enum {
  HCOMM_SOCKET_ROLE_RESERVED = -1,
  HCOMM_SOCKET_ROLE_CLIENT = 0,
  HCOMM_SOCKET_ROLE_SERVER = 1
} HcommSocketRole;

typedef enum { THREAD_TYPE_INVALID = -1, THREAD_TYPE_TS = 0 } ThreadType;

typedef enum { THREAD_RES_TYPE_INVALID = -1, THREAD_RES_TYPE_STREAM = 0 } ThreadResType;

typedef enum {
  HCOMM_ENDPOINT_FEATURE_INVALID = -1,
  HCOMM_ENDPOINT_FEATURE_NDA = 0
} HcommEndpointFeatureType;

typedef struct {
  uint32_t version;
  uint32_t magicWord;
  uint32_t size;
  uint32_t reserved;
} CommAbiHeader;

typedef struct {
  CommAddrType type;
  union {
    uint8_t raws[36];
    struct in_addr addr;
    struct in6_addr addr6;
    uint32_t id;
    uint8_t eid[COMM_ADDR_EID_LEN];
  };
} CommAddr;

typedef struct {
  EndpointLocType locType;
  union {
    uint8_t raws[60];
    struct {
      uint32_t devPhyId;
      uint32_t superDevId;
      uint32_t serverIdx;
      uint32_t superPodIdx;
    } device;
    struct {
      uint32_t id;
    } host;
  };
} EndpointLoc;

typedef struct {
  CommProtocol protocol;
  CommAddr commAddr;
  EndpointLoc loc;
  union {
    uint8_t raws[52];
  };
} EndpointDesc;

typedef struct {
  CommMemType type;
  void* addr;
  uint64_t size;
} CommMem;

typedef struct {
  CommAbiHeader header;
  uint16_t notifyNumPerThread;
  uint8_t reserved[14];
} ThreadConfig;

/* Leaves every field unset: all ones. */
static inline HcommResult EndpointDescInit(EndpointDesc* endpoint, uint32_t num) {
  if (!endpoint) return num == 0 ? 0 : 2;
  memset(endpoint, 0xFF, sizeof(*endpoint) * num);
  return 0;
}

static inline HcommResult ThreadConfigInit(ThreadConfig* config, uint32_t num) {
  if (!config) return 2;
  memset(config, 0, sizeof(*config) * num);
  for (uint32_t i = 0; i < num; ++i) {
    config[i].header.version = HCOMM_THREAD_CONFIG_VERSION;
    config[i].header.magicWord = HCOMM_THREAD_CONFIG_MAGIC_WORD;
    config[i].header.size = sizeof(*config);
  }
  return 0;
}

#endif /* NPULINK_CANN_HCOMM_HCOMM_RES_DEFS_H_ */
