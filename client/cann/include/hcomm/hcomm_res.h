/* HCOMM's endpoints, memory and threads. Every call may come from any thread of the process. One
 * that waits for the daemon gives up after ten seconds. */

#ifndef NPULINK_CANN_HCOMM_HCOMM_RES_H_
#define NPULINK_CANN_HCOMM_HCOMM_RES_H_

#include "hcomm_channel.h"
#include "hcomm_res_defs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Endpoints */

/* ROCE on the host or a device; HCCS or PCIE on a device. Needs a current device. */
HcommResult HcommEndpointCreate(const EndpointDesc* endpoint, EndpointHandle* endpointHandle);
/* Unregisters its memory. Its channels stay until they are destroyed. */
HcommResult HcommEndpointDestroy(EndpointHandle endpointHandle);
/* A number for a channel's port that no other endpoint on this host is given. */
HcommResult HcommEndpointGetListenPort(EndpointHandle endpointHandle, uint32_t* port);
/* No endpoint has NDA. */
HcommResult HcommEndpointCheckFeature(HcommEndpointFeatureType featureType,
                                      const EndpointDesc* endpointDesc, bool* value);

/* Memory */

/* Takes any memory, which must stay mapped until it is unregistered. */
HcommResult HcommMemReg(EndpointHandle endpointHandle, const char* memTag, const CommMem* mem,
                        HcommMemHandle* memHandle);
/* Ends the transfers that use the memory first. */
HcommResult HcommMemUnreg(EndpointHandle endpointHandle, HcommMemHandle memHandle);

/* Bytes for the application to carry to a peer. They are valid until the memory is unregistered. */
HcommResult HcommMemExport(EndpointHandle endpointHandle, HcommMemHandle memHandle, void** memDesc,
                           uint32_t* memDescLen);
/* Gives the memory's address in the peer, and spares transfers to it a round trip. Imports are
 * counted: all but the first import and the last unimport give HCCL_E_AGAIN. */
HcommResult HcommMemImport(EndpointHandle endpointHandle, const void* memDesc, uint32_t descLen,
                           CommMem* outMem);
HcommResult HcommMemUnimport(EndpointHandle endpointHandle, const void* memDesc, uint32_t descLen);

/* Memory of the current device, as from aclrtMalloc. */
HcommResult HcommMemAlloc(void** ptr, size_t size);
HcommResult HcommMemFree(void* ptr);

/* Threads */

/* Makes 1 to 1,000 streams in the current context, each with notifyNumPerThread[0] notifies, which
 * is at most 64. */
HcommResult HcommThreadAlloc(CommEngine engine, uint32_t threadNum,
                             const uint32_t* notifyNumPerThread, ThreadHandle* threads);
/* Ends the threads' tasks. Stops at the first unknown handle. */
HcommResult HcommThreadFree(const ThreadHandle* threads, uint32_t threadNum);
/* Stores the thread's aclrtStream, which stays the thread's. Synchronize it to wait for the
 * thread's tasks and to learn of their failures. */
HcommResult HcommThreadResGetInfo(ThreadHandle thread, ThreadResType resType, uint32_t infoLen,
                                  void** info);

#ifdef __cplusplus
}
#endif

#endif /* NPULINK_CANN_HCOMM_HCOMM_RES_H_ */
