/* HCOMM's channels. These calls need a current device, and know only that device's channels. */

#ifndef NPULINK_CANN_HCOMM_HCOMM_CHANNEL_H_
#define NPULINK_CANN_HCOMM_HCOMM_CHANNEL_H_

#include "hcomm_res_defs.h"

#define HCOMM_CHANNEL_MAGIC_WORD 0x0fcf0f0fU
#define HCOMM_CHANNEL_VERSION_ONE 1U
#define HCOMM_CHANNEL_VERSION 4U
#define HCOMM_CHANNEL_NAME_MAX_LEN 191U
#define HCOMM_CHANNEL_DESC_RAW_MAX_LEN 128U
#define HCOMM_CHANNEL_DESC_ABI_V1_SIZE 344U

#ifdef __cplusplus
extern "C" {
#endif

typedef void* HcommChannelConfig;

typedef enum {
  HCOMM_CHANNEL_CONFIG_TYPE_INVALID = -1,
  HCOMM_CHANNEL_CONFIG_TYPE_IS_SHARED_QUEUE = 0
} HcommChannelConfigType;

/* Two ends pair if each names the other, one is the server, and their names and ports are equal. */
typedef struct {
  CommAbiHeader header;
  EndpointDesc remoteEndpoint;
  /* The ends must agree. */
  uint32_t notifyNum;
  /* Whether transfers may touch all of the endpoint's memory, or only memHandles. */
  bool exchangeAllMems;
  HcommMemHandle* memHandles;
  uint32_t memHandleNum;
  /* Not used. */
  HcommSocket socket;
  /* With RESERVED, the lower address is the server. */
  HcommSocketRole role;
  /* 0 means 60001, or 16666 for HCCS. No port is bound. */
  uint16_t port;
  /* These and qos have no effect. */
  union {
    uint8_t raws[HCOMM_CHANNEL_DESC_RAW_MAX_LEN];
    struct {
      uint32_t queueNum;
      uint32_t retryCnt;
      uint32_t retryInterval;
      uint8_t tc;
      uint8_t sl;
      uint32_t qpThreshold;
      uint32_t cqAttrFlags;
      uint16_t* srcPortList;
    } roceAttr;
    struct {
      uint32_t qos;
    } hccsAttr;
    struct {
      uint32_t sqDepth;
    } ubAttr;
    struct {
      uint8_t pathMode;
    } ubMemAttr;
  };
  uint32_t qos;
  /* May be null. */
  const char* channelName;
} HcommChannelDesc;

static inline HcommResult HcommChannelDescInit(HcommChannelDesc* channelDesc, uint32_t descNum) {
  if (!channelDesc) return descNum == 0 ? 0 : 2;
  memset(channelDesc, 0xFF, sizeof(*channelDesc) * descNum);
  for (HcommChannelDesc* desc = channelDesc; desc != channelDesc + descNum; ++desc) {
    desc->header.version = HCOMM_CHANNEL_VERSION;
    desc->header.magicWord = HCOMM_CHANNEL_MAGIC_WORD;
    desc->header.size = sizeof(*desc);
    desc->header.reserved = 0;
    desc->notifyNum = 0;
    desc->exchangeAllMems = false;
    desc->memHandleNum = 0;
    desc->port = 0;
    /* NOLINTBEGIN(modernize-use-nullptr): this is also C. */
    desc->memHandles = NULL;
    desc->socket = NULL;
    desc->roceAttr.srcPortList = NULL;
    desc->channelName = NULL;
    /* NOLINTEND(modernize-use-nullptr) */
  }
  return 0;
}

/* Creates all of 1 to 1,048,576 channels or none, and does not wait for their other ends. Those
 * have HCCL_CONNECT_TIMEOUT seconds to come. */
HcommResult HcommChannelCreate(EndpointHandle endpointHandle, CommEngine engine,
                               HcommChannelDesc* channelDescs, uint32_t channelNum,
                               ChannelHandle* channels);
/* The config may be null. One that asks for a shared queue is refused. */
HcommResult HcommChannelCreateWithConfig(EndpointHandle endpointHandle, CommEngine engine,
                                         HcommChannelDesc* channelDescs, uint32_t channelNum,
                                         HcommChannelConfig config, ChannelHandle* channels);

/* Gives each of 1 to 1,048,576 channels a status: 0 ready, 1 connecting, 2 failed, 3 timed out. The
 * last two are final. Waits up to 20 ms while any is connecting. A failure writes no status. */
HcommResult HcommChannelGetStatus(const ChannelHandle* channelList, uint32_t listNum,
                                  int32_t* statusList);

HcommResult HcommChannelGetNotifyNum(ChannelHandle channel, uint32_t* notifyNum);

/* Needs no peer, and ends the channels' transfers. Stops at the first unknown handle. */
HcommResult HcommChannelDestroy(const ChannelHandle* channels, uint32_t channelNum);

HcommResult HcommChannelConfigCreate(HcommChannelConfig* config);
HcommResult HcommChannelConfigDestroy(HcommChannelConfig config);
HcommResult HcommChannelConfigSetInt(HcommChannelConfig config, HcommChannelConfigType type,
                                     uint32_t value);

#ifdef __cplusplus
}
#endif

#endif /* NPULINK_CANN_HCOMM_HCOMM_CHANNEL_H_ */
