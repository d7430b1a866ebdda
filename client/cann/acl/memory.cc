#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cann/acl/arguments.h"
#include "client/cann/common/current_device.h"
#include "client/core/api/private.h"
#include "proto/base/features.h"

namespace npulink::acl {
namespace {

enum class Placement { kCurrentDevice, kHost };

absl::StatusOr<void*> Allocate(Placement placement, size_t size) {
  if (size == 0) return Error(ACL_ERROR_INVALID_PARAM, "the size is 0");
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  int device = kHostMemory;
  if (placement == Placement::kCurrentDevice) {
    RETURN_IF_ERROR(extension::CheckCallAvailable(session, kAddressableDevices));
    ASSIGN_OR_RETURN(device, cann::CurrentDevice());
  }
  absl::StatusOr<void*> memory = session.Allocate(device, size);
  RETURN_IF_ERROR(Meaning(memory.status(), absl::StatusCode::kResourceExhausted,
                          ACL_ERROR_RT_MEMORY_ALLOCATION));
  return memory;
}

absl::Status Free(void* address) {
  RETURN_IF_ERROR(Required(address != nullptr, "the pointer"));
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  return session.Free(address);
}

// Stands for memory that the program got elsewhere.
constexpr uint64_t kOrdinary = 0;

// Freed memory may have been unmapped, and then looks ordinary. Copying it would be a crash.
absl::StatusOr<uint64_t> AllocationOf(const void* memory, size_t count) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  // Made once, since this is on the path of every copy.
  static const std::string& addressable = *new std::string(kAddressableDevices);
  RETURN_IF_ERROR(extension::CheckCallAvailable(session, addressable));
  ASSIGN_OR_RETURN(const uint64_t allocation, session.AllocationOf(memory, count));
  if (allocation != kOrdinary) return allocation;
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t page = address - address % getpagesize();
  // With MS_ASYNC, Linux only checks that the range is mapped.
  if (count <= PTRDIFF_MAX &&
      msync(reinterpret_cast<void*>(page), address - page + count, MS_ASYNC) == 0) {
    return kOrdinary;
  }
  return absl::InvalidArgumentError(absl::StrCat("the ", count, " bytes at 0x", absl::Hex(address),
                                                 " were freed, or are not this process's memory"));
}

absl::Status CheckFits(size_t count, absl::string_view limit_name, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("count ", count, " is more than ", limit_name, " ", limit));
}

struct Copy {
  void* destination;
  const void* source;
  size_t count;

  // Those of the destination and the source.
  using Allocations = std::array<uint64_t, 2>;
  absl::StatusOr<Allocations> Locate() const {
    ASSIGN_OR_RETURN(const uint64_t to, AllocationOf(destination, count));
    ASSIGN_OR_RETURN(const uint64_t from, AllocationOf(source, count));
    return Allocations{to, from};
  }

  absl::Status Check(size_t limit, aclrtMemcpyKind kind) const {
    RETURN_IF_ERROR(Required(destination != nullptr, "dst"));
    RETURN_IF_ERROR(Required(source != nullptr, "src"));
    if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE) {
      return Error(ACL_ERROR_INVALID_PARAM, absl::StrCat("kind ", kind, " is not one of 0 to 5"));
    }
    return CheckFits(count, "destMax", limit);
  }
};

absl::Status CopyInOrder(const Stream& stream, const Copy& copy) {
  ASSIGN_OR_RETURN(const Copy::Allocations allocations, copy.Locate());
  const auto [to, from] = allocations;
  if (to != kOrdinary && from != kOrdinary) {
    return stream.Copy(copy.destination, copy.source, copy.count);
  }
  if (to == kOrdinary && from == kOrdinary) {
    return absl::UnimplementedError("both sides are ordinary host memory; use aclrtMemcpy");
  }
  // The daemon cannot reach ordinary memory, so this thread copies when the stream gets here. An
  // event, unlike Synchronize, leaves an earlier task's failure for the program to collect.
  const Event turn = stream.context().CreateEvent();
  RETURN_IF_ERROR(stream.Record(turn));
  RETURN_IF_ERROR(turn.Synchronize(kForever));
  if (const auto now = copy.Locate(); !now.ok() || *now != allocations) {
    return Error(ACL_ERROR_RT_SYS_DMA, "the memory was freed before the copy ran");
  }
  std::memcpy(copy.destination, copy.source, copy.count);
  return absl::OkStatus();
}

absl::Status CheckBatchAttributes(absl::Span<const size_t> firsts, size_t copies) {
  if (firsts.front() == 0 && firsts.back() < copies &&
      std::ranges::adjacent_find(firsts, std::greater_equal()) == firsts.end()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "attrsIndexes must start at 0, rise, and stay below numBatches");
}

absl::Status CheckFill(const void* memory, size_t limit, size_t count) {
  RETURN_IF_ERROR(Required(memory != nullptr, "the pointer"));
  RETURN_IF_ERROR(CheckFits(count, "maxCount", limit));
  ASSIGN_OR_RETURN(const uint64_t allocation, AllocationOf(memory, count));
  if (allocation != kOrdinary) return absl::OkStatus();
  return absl::InvalidArgumentError("the memory is not from aclrtMalloc or aclrtMallocHost");
}

absl::StatusOr<uint64_t*> WordAt(void* address) {
  RETURN_IF_ERROR(Required(address != nullptr, "the address"));
  if (reinterpret_cast<uintptr_t>(address) % sizeof(uint64_t) == 0) {
    return static_cast<uint64_t*>(address);
  }
  return absl::InvalidArgumentError("the address is not aligned to 8 bytes");
}

bool IsDdr(aclrtMemAttr attribute) {
  return attribute == ACL_DDR_MEM || attribute == ACL_DDR_MEM_HUGE ||
         attribute == ACL_DDR_MEM_NORMAL || attribute == ACL_DDR_MEM_P2P_HUGE ||
         attribute == ACL_DDR_MEM_P2P_NORMAL;
}

}  // namespace

extern "C" {

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return Produce(__func__, devPtr, [&] { return Allocate(Placement::kCurrentDevice, size); });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return Produce(__func__, hostPtr, [&] { return Allocate(Placement::kHost, size); });
}

aclError aclrtFree(void* devPtr) { return Report(__func__, Free(devPtr)); }

aclError aclrtFreeHost(void* hostPtr) { return Report(__func__, Free(hostPtr)); }

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  return Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(Required(free != nullptr && total != nullptr, "a result pointer"));
    if (attr < ACL_DDR_MEM || attr > ACL_MEM_P2P_HUGE1G) {
      return absl::InvalidArgumentError(absl::StrCat("attr ", attr, " is not one of 0 to 17"));
    }
    ASSIGN_OR_RETURN(const int device, cann::CurrentDevice());
    ASSIGN_OR_RETURN(const Session session, Session::Default());
    ASSIGN_OR_RETURN(const uint64_t free_bytes, session.FreeBytes(device));
    *free = IsDdr(attr) ? 0 : free_bytes;
    for (const DeviceInfo& known : session.devices()) {
      if (known.id == device) *total = IsDdr(attr) ? 0 : known.total_bytes;
    }
    return absl::OkStatus();
  });
}

aclError aclrtPointerGetAttributes(const void* ptr, aclrtPtrAttributes* attributes) {
  return Produce(__func__, attributes, [&]() -> absl::StatusOr<aclrtPtrAttributes> {
    RETURN_IF_ERROR(Required(ptr != nullptr, "ptr"));
    ASSIGN_OR_RETURN(const Session session, Session::Default());
    const std::optional<int> device = extension::DeviceHolding(session, ptr);
    aclrtMemLocation location{
        0, device ? ACL_MEM_LOCATION_TYPE_HOST : ACL_MEM_LOCATION_TYPE_UNREGISTERED};
    if (device && *device != kHostMemory)
      location = {static_cast<uint32_t>(*device), ACL_MEM_LOCATION_TYPE_DEVICE};
    return aclrtPtrAttributes{location, static_cast<uint32_t>(getpagesize())};
  });
}

// The vendor's declaration has no const.
// NOLINTBEGIN(readability-non-const-parameter)
aclError aclrtMemcpyBatch(void** dsts, size_t* destMaxs, void** srcs, size_t* sizes,
                          size_t numBatches, aclrtMemcpyBatchAttr* attrs, size_t* attrsIndexes,
                          size_t numAttrs, size_t* failIndex) {
  // NOLINTEND(readability-non-const-parameter)
  size_t wrong = SIZE_MAX;
  const aclError code = Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(Required(dsts != nullptr && destMaxs != nullptr && srcs != nullptr &&
                                 sizes != nullptr && attrs != nullptr && attrsIndexes != nullptr,
                             "an array"));
    if (numBatches == 0 || numAttrs == 0)
      return Error(ACL_ERROR_INVALID_PARAM, "numBatches or numAttrs is 0");
    RETURN_IF_ERROR(CheckBatchAttributes({attrsIndexes, numAttrs}, numBatches));
    for (wrong = 0; wrong < numBatches; ++wrong) {
      const Copy copy{dsts[wrong], srcs[wrong], sizes[wrong]};
      if (copy.count == 0) continue;
      RETURN_IF_ERROR(copy.Check(destMaxs[wrong], ACL_MEMCPY_DEFAULT));
      RETURN_IF_ERROR(copy.Locate().status());
    }
    wrong = SIZE_MAX;
    for (size_t i = 0; i < numBatches; ++i) {
      if (sizes[i] != 0) std::memmove(dsts[i], srcs[i], sizes[i]);
    }
    return absl::OkStatus();
  });
  if (failIndex != nullptr) *failIndex = wrong;
  return code;
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  if (count == 0) return ACL_SUCCESS;
  return Call(__func__, [&]() -> absl::Status {
    const Copy copy{dst, src, count};
    RETURN_IF_ERROR(copy.Check(destMax, kind));
    RETURN_IF_ERROR(copy.Locate().status());
    std::memmove(dst, src, count);
    return absl::OkStatus();
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  if (count == 0) return ACL_SUCCESS;
  return Call(__func__, [&]() -> absl::Status {
    const Copy copy{dst, src, count};
    RETURN_IF_ERROR(copy.Check(destMax, kind));
    if (kind == ACL_MEMCPY_HOST_TO_HOST) {
      return absl::UnimplementedError("ACL_MEMCPY_HOST_TO_HOST cannot be queued; use aclrtMemcpy");
    }
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    return CopyInOrder(queue->stream, copy);
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  if (count == 0) return ACL_SUCCESS;
  const absl::Status status = CheckFill(devPtr, maxCount, count);
  if (status.ok()) std::memset(devPtr, value, count);
  return Report(__func__, status);
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  if (count == 0) return ACL_SUCCESS;
  return Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(CheckFill(devPtr, maxCount, count));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    return queue->stream.Fill(devPtr, static_cast<uint8_t>(value), count);
  });
}

aclError aclrtValueWrite(void* devAddr, uint64_t value, uint32_t flag, aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(uint64_t* const word, WordAt(devAddr));
    if (flag != 0) return absl::InvalidArgumentError(absl::StrCat("flag ", flag, " is not 0"));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    return queue->stream.WriteValue(word, value);
  });
}

aclError aclrtValueWait(void* devAddr, uint64_t value, uint32_t flag, aclrtStream stream) {
  // By ACL_STREAM_WAIT_VALUE_.
  static constexpr std::array kComparisons = {Comparison::kAtLeast, Comparison::kEqual,
                                              Comparison::kAnd, Comparison::kNor};
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const uint64_t* const word, WordAt(devAddr));
    if (flag >= kComparisons.size()) {
      return absl::InvalidArgumentError(absl::StrCat("flag ", flag, " is not one of 0 to 3"));
    }
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    return queue->stream.WaitValue(word, kComparisons[flag], value);
  });
}

}  // extern "C"
}  // namespace npulink::acl
