/* HCOMM's data plane. A write's dst and a read's src are addresses in the peer. Each range must lie
 * within one registration that the channel may touch. Time-outs are in seconds. */

#ifndef NPULINK_CANN_HCOMM_HCOMM_PRIMITIVES_H_
#define NPULINK_CANN_HCOMM_HCOMM_PRIMITIVES_H_

#include "hcomm_res_defs.h"

/* npulink-cann-comm brings no ACL. */
#if __has_include(<acl/acl_rt.h>)
#include <acl/acl_rt.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  HCOMM_REDUCE_SUM = 0,
  HCOMM_REDUCE_PROD = 1,
  HCOMM_REDUCE_MAX = 2,
  HCOMM_REDUCE_MIN = 3,
  HCOMM_REDUCE_RESERVED = 255
} HcommReduceOp;

typedef enum {
  HCOMM_DATA_TYPE_INT8 = 0,
  HCOMM_DATA_TYPE_INT16 = 1,
  HCOMM_DATA_TYPE_INT32 = 2,
  HCOMM_DATA_TYPE_FP16 = 3,
  HCOMM_DATA_TYPE_FP32 = 4,
  HCOMM_DATA_TYPE_INT64 = 5,
  HCOMM_DATA_TYPE_UINT64 = 6,
  HCOMM_DATA_TYPE_UINT8 = 7,
  HCOMM_DATA_TYPE_UINT16 = 8,
  HCOMM_DATA_TYPE_UINT32 = 9,
  HCOMM_DATA_TYPE_FP64 = 10,
  HCOMM_DATA_TYPE_BFP16 = 11,
  HCOMM_DATA_TYPE_INT128 = 12,
  HCOMM_DATA_TYPE_HIF8 = 14,
  HCOMM_DATA_TYPE_FP8E4M3 = 15,
  HCOMM_DATA_TYPE_FP8E5M2 = 16,
  HCOMM_DATA_TYPE_FP8E8M0 = 17,
  HCOMM_DATA_TYPE_RESERVED = 255
} HcommDataType;

typedef enum {
  HCOMM_TRANSFER_TYPE_INVALID = -1,
  HCOMM_TRANSFER_TYPE_WRITE = 0,
  HCOMM_TRANSFER_TYPE_WRITE_REDUCE = 1,
  HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY = 2,
  HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY = 3,
  HCOMM_TRANSFER_TYPE_READ = 4,
  HCOMM_TRANSFER_TYPE_READ_REDUCE = 5,
  HCOMM_TRANSFER_TYPE_NOTIFY_RECORD = 6
} HcommTransferType;

/* For a host program to fill in. Only device-side code can submit it. */
typedef struct {
  HcommTransferType transType;
  uint8_t reserved[4];
  union {
    uint8_t raws[56];
    struct {
      uint64_t len;
      void* dst;
      void* src;
    } write, read;
    struct {
      uint64_t count;
      void* dst;
      void* src;
      HcommReduceOp reduceOp;
      HcommDataType dataType;
    } reduce;
    struct {
      uint32_t notifyIdx;
    } notifyRecord;
    struct {
      uint64_t len;
      void* dst;
      void* src;
      uint32_t notifyIdx;
    } writeWithNotify;
    struct {
      uint64_t count;
      void* dst;
      void* src;
      HcommReduceOp reduceOp;
      HcommDataType dataType;
      uint32_t notifyIdx;
    } writeReduceWithNotify;
  } transferInfo;
} HcommBatchTransferDesc;

/* Direct calls */

/* These only submit. Transfers may overlap, and their buffers are in use until a fence. A notify
 * comes after all that was submitted before it, and not at all if any of that failed. */
int32_t HcommWriteNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len);
int32_t HcommReadNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len);
int32_t HcommWriteWithNotifyNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len,
                                uint32_t remoteNotifyIdx);
int32_t HcommChannelNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx);

/* Blocks until it can take one record of the notify. With timeOut 0 it only looks. */
int32_t HcommChannelNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint32_t timeOut);
/* Blocks until what was submitted has ended, for at most HCCL_EXEC_TIMEOUT seconds. */
int32_t HcommChannelFence(ChannelHandle channel);

/* The same, and the thread is ignored. */
int32_t HcommWriteNbiOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                              const void* src, uint64_t len);
int32_t HcommReadNbiOnThread(ThreadHandle thread, ChannelHandle channel, void* dst, const void* src,
                             uint64_t len);
int32_t HcommWriteWithNotifyNbiOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                        const void* src, uint64_t len, uint32_t remoteNotifyIdx);
int32_t HcommChannelFenceOnThread(ThreadHandle thread, ChannelHandle channel);

/* A memory barrier, which waits for no channel. On the ascend driver it also waits for the
 * thread's tasks, and reports their failure. */
int32_t HcommFenceOnThread(ThreadHandle thread);

/* Calls queued on a thread, which runs them in order. In a wait, timeOut 0 means no limit. */

/* Both take memory from HcommMemAlloc, aclrtMalloc or aclrtMallocHost, and so does the dst of any
 * reduction. Reductions take SUM, MAX or MIN of INT8, INT16, INT32, FP16, BFP16 or FP32. */
int32_t HcommLocalCopyOnThread(ThreadHandle thread, void* dst, const void* src, uint64_t len);
int32_t HcommLocalReduceOnThread(ThreadHandle thread, void* dst, const void* src, uint64_t count,
                                 HcommDataType dataType, HcommReduceOp reduceOp);

int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle dstThread,
                                        uint32_t dstNotifyIdx);
int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notifyIdx, uint32_t timeOut);
int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notifyIdx);
/* Sets that default, in whole seconds, for the calling thread of the process. */
int32_t HcommSetNotifyWaitTimeOut(float timeOut);

int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void* dst, const void* src,
                           uint64_t len);
int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void* dst, const void* src,
                          uint64_t len);
int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                 const void* src, uint64_t count, HcommDataType dataType,
                                 HcommReduceOp reduceOp);
int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                const void* src, uint64_t count, HcommDataType dataType,
                                HcommReduceOp reduceOp);
int32_t HcommWriteWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                     const void* src, uint64_t len, uint32_t remoteNotifyIdx);

/* On a channel of COMM_ENGINE_CPU these are the direct calls, and the thread may be 0. But once
 * such a channel has had a transfer on a thread, a record that names a thread is queued. */
int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel,
                                         uint32_t remoteNotifyIdx);
int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel,
                                       uint32_t localNotifyIdx, uint32_t timeOut);

/* A thread's own transfers end before its next task, so this only fences the direct ones. */
int32_t HcommChannelDrainOnThread(ThreadHandle thread, ChannelHandle channel);

/* Tasks are never held back, so these have no effect. */
int32_t HcommBatchModeStart(const char* batchTag);
int32_t HcommBatchModeEnd(const char* batchTag);

#ifdef __cplusplus
}
#endif

#endif /* NPULINK_CANN_HCOMM_HCOMM_PRIMITIVES_H_ */
