/* The build fails unless the HCOMM headers are plain C, under both names, with the vendor's layout.
 * A test also compiles this as C++. */

#include <assert.h>
#include <hccl/hccl_res.h>
#include <hcomm/hcomm_res.h>
#include <hcomm_channel.h>
#include <hcomm_primitives.h>
#include <hcomm_res.h>

#define SIZE(type, bytes) static_assert(sizeof(type) == (bytes), #type)
#define OFFSET(type, field, bytes) static_assert(offsetof(type, field) == (bytes), #field)

SIZE(HcommResult, 4);
SIZE(ChannelHandle, 8);
SIZE(ThreadResTypeStream, 8);
SIZE(CommAbiHeader, 16);
SIZE(CommAddr, 40);
SIZE(EndpointLoc, 64);
SIZE(EndpointDesc, 160);
SIZE(CommMem, 24);
SIZE(ThreadConfig, 32);
SIZE(HcommChannelDesc, 360);
SIZE(HcommBatchTransferDesc, 64);

OFFSET(EndpointDesc, commAddr.addr6, 8);
OFFSET(EndpointDesc, loc.device.devPhyId, 48);
OFFSET(EndpointDesc, raws, 108);
OFFSET(HcommChannelDesc, remoteEndpoint, 16);
OFFSET(HcommChannelDesc, notifyNum, 176);
OFFSET(HcommChannelDesc, exchangeAllMems, 180);
OFFSET(HcommChannelDesc, memHandles, 184);
OFFSET(HcommChannelDesc, memHandleNum, 192);
OFFSET(HcommChannelDesc, socket, 200);
OFFSET(HcommChannelDesc, role, 208);
OFFSET(HcommChannelDesc, port, 212);
OFFSET(HcommChannelDesc, raws, 216);
OFFSET(HcommChannelDesc, roceAttr.srcPortList, 240);
OFFSET(HcommChannelDesc, qos, HCOMM_CHANNEL_DESC_ABI_V1_SIZE);
OFFSET(HcommChannelDesc, channelName, 352);
OFFSET(HcommBatchTransferDesc, transferInfo.read.src, 24);
OFFSET(HcommBatchTransferDesc, transferInfo.writeReduceWithNotify.notifyIdx, 40);
