// The calls of hcomm_primitives.h.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/channel_table.h"
#include "client/cann/hcomm/thread.h"
#include "hcomm/hcomm_primitives.h"

namespace npulink::hcomm {
namespace {

using enum Transfer::Direction;

thread_local uint32_t default_wait_seconds = 1836 + 50;

std::chrono::milliseconds QueuedTimeout(uint32_t seconds) {
  return seconds == 0 ? kForever : std::chrono::seconds(seconds);
}

absl::StatusOr<std::shared_ptr<Channel>> FindChannel(ChannelHandle handle) {
  if (handle == 0) return Refusal(HCCL_E_PTR, "the channel is 0");
  RETURN_IF_ERROR(Attached().status());
  return ChannelTable::Shared().Find(handle);
}

// A call's arguments, as a transfer.
absl::StatusOr<Transfer> Moving(Transfer::Direction direction, void* dst, const void* src,
                                uint64_t len, std::optional<uint32_t> notify = std::nullopt) {
  RETURN_IF_NULL(dst);
  RETURN_IF_NULL(src);
  return Transfer{direction, dst, src, len, std::nullopt, notify};
}

absl::StatusOr<Reduction::Operation> OperationOf(int operation) {
  switch (operation) {
    case HCOMM_REDUCE_SUM:
      return Reduction::Operation::kSum;
    case HCOMM_REDUCE_MAX:
      return Reduction::Operation::kMax;
    case HCOMM_REDUCE_MIN:
      return Reduction::Operation::kMin;
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("reduceOp ", operation, " is not SUM, MAX or MIN"));
  }
}

struct ElementType {
  Reduction::Element element;
  uint64_t bytes;
};

absl::StatusOr<ElementType> ElementTypeOf(int type) {
  using enum Reduction::Element;
  switch (type) {
    case HCOMM_DATA_TYPE_INT8:
      return ElementType{kInt8, 1};
    case HCOMM_DATA_TYPE_INT16:
      return ElementType{kInt16, 2};
    case HCOMM_DATA_TYPE_INT32:
      return ElementType{kInt32, 4};
    case HCOMM_DATA_TYPE_FP16:
      return ElementType{kFloat16, 2};
    case HCOMM_DATA_TYPE_BFP16:
      return ElementType{kBfloat16, 2};
    case HCOMM_DATA_TYPE_FP32:
      return ElementType{kFloat32, 4};
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("dataType ", type, " is not INT8, INT16, INT32, FP16, BFP16 or FP32"));
  }
}

absl::StatusOr<Transfer> Reducing(Transfer::Direction direction, void* dst, const void* src,
                                  uint64_t count, int data_type, int reduce_op) {
  ASSIGN_OR_RETURN(Transfer transfer, Moving(direction, dst, src, 0));
  ASSIGN_OR_RETURN(const ElementType type, ElementTypeOf(data_type));
  ASSIGN_OR_RETURN(const Reduction::Operation operation, OperationOf(reduce_op));
  if (__builtin_mul_overflow(count, type.bytes, &transfer.bytes)) {
    return absl::InvalidArgumentError(absl::StrCat("no memory holds ", count, " elements"));
  }
  transfer.reduction = {operation, type.element};
  return transfer;
}

int32_t Submit(const char* call, ChannelHandle channel, const absl::StatusOr<Transfer>& transfer) {
  return Call(call, [&] {
    RETURN_IF_ERROR(transfer.status());
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Submit(*transfer);
  });
}

int32_t Fence(const char* call, ChannelHandle channel) {
  return Call(call, [&] {
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Fence();
  });
}

int32_t Queue(const char* call, ThreadHandle thread, ChannelHandle channel,
              const absl::StatusOr<Transfer>& transfer) {
  return Call(call, [&] {
    RETURN_IF_ERROR(transfer.status());
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Queue(runner->stream(), *transfer);
  });
}

int32_t QueueLocal(const char* call, ThreadHandle thread, const absl::StatusOr<Transfer>& copy) {
  return Call(call, [&] {
    RETURN_IF_ERROR(copy.status());
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    if (copy->bytes == 0) return absl::OkStatus();
    return runner->stream().Copy(copy->dst, copy->src, copy->bytes, copy->reduction);
  });
}

int32_t QueueThreadWait(const char* call, ThreadHandle thread, uint32_t notify, uint32_t seconds) {
  return Call(call, [&] {
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    return runner->QueueWait(notify, QueuedTimeout(seconds));
  });
}

}  // namespace

extern "C" {

int32_t HcommWriteNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len) {
  return Submit(__func__, channel, Moving(kWrite, dst, src, len));
}

int32_t HcommReadNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len) {
  return Submit(__func__, channel, Moving(kRead, dst, src, len));
}

int32_t HcommWriteWithNotifyNbi(ChannelHandle channel, void* dst, const void* src, uint64_t len,
                                uint32_t remoteNotifyIdx) {
  return Submit(__func__, channel, Moving(kWrite, dst, src, len, remoteNotifyIdx));
}

int32_t HcommChannelNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Record(remoteNotifyIdx);
  });
}

int32_t HcommChannelNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint32_t timeOut) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Wait(localNotifyIdx, std::chrono::seconds(timeOut));
  });
}

int32_t HcommChannelFence(ChannelHandle channel) { return Fence(__func__, channel); }

int32_t HcommWriteNbiOnThread(ThreadHandle /*thread*/, ChannelHandle channel, void* dst,
                              const void* src, uint64_t len) {
  return Submit(__func__, channel, Moving(kWrite, dst, src, len));
}

int32_t HcommReadNbiOnThread(ThreadHandle /*thread*/, ChannelHandle channel, void* dst,
                             const void* src, uint64_t len) {
  return Submit(__func__, channel, Moving(kRead, dst, src, len));
}

int32_t HcommWriteWithNotifyNbiOnThread(ThreadHandle /*thread*/, ChannelHandle channel, void* dst,
                                        const void* src, uint64_t len, uint32_t remoteNotifyIdx) {
  return Submit(__func__, channel, Moving(kWrite, dst, src, len, remoteNotifyIdx));
}

int32_t HcommChannelFenceOnThread(ThreadHandle /*thread*/, ChannelHandle channel) {
  return Fence(__func__, channel);
}

int32_t HcommFenceOnThread(ThreadHandle thread) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (thread == 0 || !HasVendorAcl()) return HCCL_SUCCESS;
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto found, Thread::Find(thread));
    return found->stream().Synchronize(kForever);
  });
}

int32_t HcommLocalCopyOnThread(ThreadHandle thread, void* dst, const void* src, uint64_t len) {
  return QueueLocal(__func__, thread, Moving(kWrite, dst, src, len));
}

int32_t HcommLocalReduceOnThread(ThreadHandle thread, void* dst, const void* src, uint64_t count,
                                 HcommDataType dataType, HcommReduceOp reduceOp) {
  return QueueLocal(__func__, thread, Reducing(kWrite, dst, src, count, dataType, reduceOp));
}

int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle dstThread,
                                        uint32_t dstNotifyIdx) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    ASSIGN_OR_RETURN(const auto target, Thread::Find(dstThread));
    return runner->QueueRecord(*target, dstNotifyIdx);
  });
}

int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notifyIdx, uint32_t timeOut) {
  return QueueThreadWait(__func__, thread, notifyIdx, timeOut);
}

int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notifyIdx) {
  return QueueThreadWait(__func__, thread, notifyIdx, default_wait_seconds);
}

int32_t HcommSetNotifyWaitTimeOut(float timeOut) {
  return Call(__func__, [&] {
    if (std::isnan(timeOut) || timeOut < 0) {
      return absl::InvalidArgumentError(absl::StrCat(timeOut, " is not a number of seconds"));
    }
    default_wait_seconds = static_cast<uint32_t>(std::min<double>(timeOut, UINT32_MAX));
    return absl::OkStatus();
  });
}

int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void* dst, const void* src,
                           uint64_t len) {
  return Queue(__func__, thread, channel, Moving(kWrite, dst, src, len));
}

int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void* dst, const void* src,
                          uint64_t len) {
  return Queue(__func__, thread, channel, Moving(kRead, dst, src, len));
}

int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                 const void* src, uint64_t count, HcommDataType dataType,
                                 HcommReduceOp reduceOp) {
  return Queue(__func__, thread, channel, Reducing(kWrite, dst, src, count, dataType, reduceOp));
}

int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                const void* src, uint64_t count, HcommDataType dataType,
                                HcommReduceOp reduceOp) {
  return Queue(__func__, thread, channel, Reducing(kRead, dst, src, count, dataType, reduceOp));
}

int32_t HcommWriteWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void* dst,
                                     const void* src, uint64_t len, uint32_t remoteNotifyIdx) {
  return Queue(__func__, thread, channel, Moving(kWrite, dst, src, len, remoteNotifyIdx));
}

int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel,
                                         uint32_t remoteNotifyIdx) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    // It must follow the transfers, wherever they went.
    if (found->terms().direct && (thread == 0 || !found->has_queued_transfers())) {
      return found->Record(remoteNotifyIdx);
    }
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    if (found->terms().direct) RETURN_IF_ERROR(found->Fence());
    return found->QueueRecord(runner->stream(), remoteNotifyIdx);
  });
}

int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel,
                                       uint32_t localNotifyIdx, uint32_t timeOut) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    if (found->terms().direct) return found->Wait(localNotifyIdx, std::chrono::seconds(timeOut));
    ASSIGN_OR_RETURN(const auto runner, Thread::Find(thread));
    return found->QueueWait(runner->stream(), localNotifyIdx, QueuedTimeout(timeOut));
  });
}

int32_t HcommChannelDrainOnThread(ThreadHandle thread, ChannelHandle channel) {
  return Call(__func__, [&] {
    RETURN_IF_ERROR(Thread::Find(thread).status());
    ASSIGN_OR_RETURN(const auto found, FindChannel(channel));
    return found->Fence();
  });
}

int32_t HcommBatchModeStart(const char* /*batchTag*/) { return HCCL_SUCCESS; }

int32_t HcommBatchModeEnd(const char* /*batchTag*/) { return HCCL_SUCCESS; }

}  // extern "C"

}  // namespace npulink::hcomm
