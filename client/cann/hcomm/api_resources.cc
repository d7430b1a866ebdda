// The calls of hcomm_res.h.

#include <memory>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/channel.h"
#include "client/cann/hcomm/local_endpoint.h"
#include "client/cann/hcomm/registry.h"
#include "client/cann/hcomm/thread.h"
#include "hcomm/hcomm_res.h"

namespace npulink::hcomm {
namespace {

constexpr uint32_t kMaxThreadsPerCall = 1000;
constexpr uint32_t kMaxThreadNotifies = 64;

// An unknown endpoint comes before any other fault.
HcommResult CallOn(const char* call, EndpointHandle handle,
                   absl::FunctionRef<absl::Status(LocalEndpoint&)> body) {
  return Call(call, [&] {
    ASSIGN_OR_RETURN(const auto endpoint, Registry<LocalEndpoint>::Find(NumberOf(handle)));
    return body(*endpoint);
  });
}

absl::Status CheckThreadEngine(int engine) {
  if (engine >= COMM_ENGINE_CPU && engine <= COMM_ENGINE_CCU && engine != COMM_ENGINE_AIV) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("engine ", engine, " has no threads"));
}

}  // namespace

extern "C" {

HcommResult HcommEndpointCreate(const EndpointDesc* endpoint, EndpointHandle* endpointHandle) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(endpoint);
    RETURN_IF_NULL(endpointHandle);
    ASSIGN_OR_RETURN(auto created, LocalEndpoint::Create(*endpoint));
    *endpointHandle = PointerOf(Registry<LocalEndpoint>::Add(std::move(created)));
    return absl::OkStatus();
  });
}

HcommResult HcommEndpointDestroy(EndpointHandle endpointHandle) {
  return Call(__func__, [&] {
    ASSIGN_OR_RETURN(const auto endpoint,
                     Registry<LocalEndpoint>::Remove(NumberOf(endpointHandle)));
    return endpoint->memory().UnregisterAll();
  });
}

HcommResult HcommEndpointGetListenPort(EndpointHandle endpointHandle, uint32_t* port) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(port);
    ASSIGN_OR_RETURN(*port, endpoint.ListenPort());
    return absl::OkStatus();
  });
}

HcommResult HcommEndpointCheckFeature(HcommEndpointFeatureType featureType,
                                      const EndpointDesc* endpointDesc, bool* value) {
  return Call(__func__, [&, feature = static_cast<int>(featureType)] {
    RETURN_IF_NULL(endpointDesc);
    RETURN_IF_NULL(value);
    if (feature != HCOMM_ENDPOINT_FEATURE_NDA) {
      return absl::InvalidArgumentError(absl::StrCat("there is no feature ", feature));
    }
    *value = false;
    return absl::OkStatus();
  });
}

HcommResult HcommMemReg(EndpointHandle endpointHandle, const char* memTag, const CommMem* mem,
                        HcommMemHandle* memHandle) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(memTag);
    RETURN_IF_NULL(mem);
    RETURN_IF_NULL(mem->addr);
    RETURN_IF_NULL(memHandle);
    ASSIGN_OR_RETURN(*memHandle, endpoint.memory().Register(*mem));
    return absl::OkStatus();
  });
}

HcommResult HcommMemUnreg(EndpointHandle endpointHandle, HcommMemHandle memHandle) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(memHandle);
    return endpoint.memory().Unregister(memHandle);
  });
}

HcommResult HcommMemExport(EndpointHandle endpointHandle, HcommMemHandle memHandle, void** memDesc,
                           uint32_t* memDescLen) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(memHandle);
    RETURN_IF_NULL(memDesc);
    RETURN_IF_NULL(memDescLen);
    ASSIGN_OR_RETURN(const absl::Span<char> descriptor, endpoint.memory().Export(memHandle));
    *memDesc = descriptor.data();
    *memDescLen = descriptor.size();
    return absl::OkStatus();
  });
}

HcommResult HcommMemImport(EndpointHandle endpointHandle, const void* memDesc, uint32_t descLen,
                           CommMem* outMem) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(memDesc);
    RETURN_IF_NULL(outMem);
    return endpoint.imports().Add({static_cast<const char*>(memDesc), descLen}, *outMem);
  });
}

HcommResult HcommMemUnimport(EndpointHandle endpointHandle, const void* memDesc, uint32_t descLen) {
  return CallOn(__func__, endpointHandle, [&](LocalEndpoint& endpoint) {
    RETURN_IF_NULL(memDesc);
    return endpoint.imports().Remove({static_cast<const char*>(memDesc), descLen});
  });
}

HcommResult HcommMemAlloc(void** ptr, size_t size) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(ptr);
    if (size == 0) return absl::InvalidArgumentError("size is 0");
    ASSIGN_OR_RETURN(const Session session, Attached());
    ASSIGN_OR_RETURN(const int device, CallersDevice());
    ASSIGN_OR_RETURN(*ptr, session.Allocate(device, size));
    return absl::OkStatus();
  });
}

HcommResult HcommMemFree(void* ptr) {
  return Call(__func__, [&] {
    if (ptr == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Session session, Attached());
    return session.Free(ptr);
  });
}

HcommResult HcommThreadAlloc(CommEngine engine, uint32_t threadNum,
                             const uint32_t* notifyNumPerThread, ThreadHandle* threads) {
  return Call(__func__, [&, engine_number = static_cast<int>(engine)] {
    RETURN_IF_NULL(notifyNumPerThread);
    RETURN_IF_NULL(threads);
    RETURN_IF_ERROR(CheckThreadEngine(engine_number));
    RETURN_IF_ERROR(CheckCount("threadNum", threadNum, kMaxThreadsPerCall));
    if (*notifyNumPerThread > kMaxThreadNotifies) {
      return absl::InvalidArgumentError(absl::StrCat("a thread has at most ", kMaxThreadNotifies,
                                                     " notifies, not ", *notifyNumPerThread));
    }
    ASSIGN_OR_RETURN(const auto created, Thread::Create(threadNum, *notifyNumPerThread));
    for (uint32_t i = 0; i < threadNum; ++i) threads[i] = Registry<Thread>::Add(created[i]);
    return absl::OkStatus();
  });
}

HcommResult HcommThreadFree(const ThreadHandle* threads, uint32_t threadNum) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(threads);
    if (threadNum == 0) return absl::InvalidArgumentError("threadNum is 0");
    const auto deadline = LingerDeadline();
    for (const ThreadHandle handle : absl::MakeSpan(threads, threadNum)) {
      ASSIGN_OR_RETURN(const auto thread, Registry<Thread>::Remove(handle));
      LingerOn(thread->stream(), deadline);
      // With any other failure, such as the daemon's end, no task is left.
      if (absl::Status status = thread->stream().Abort(); absl::IsDataLoss(status)) return status;
    }
    return absl::OkStatus();
  });
}

HcommResult HcommThreadResGetInfo(ThreadHandle thread, ThreadResType resType, uint32_t infoLen,
                                  void** info) {
  return Call(__func__, [&, type = static_cast<int>(resType)] {
    RETURN_IF_NULL(info);
    ASSIGN_OR_RETURN(const auto found, Thread::Find(thread));
    if (type != THREAD_RES_TYPE_STREAM) {
      return absl::UnimplementedError(absl::StrCat("a thread has no resource of type ", type));
    }
    if (infoLen != sizeof(void*)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "infoLen is ", infoLen, ", and an aclrtStream has ", sizeof(void*), " bytes"));
    }
    if (HasVendorAcl())
      return absl::UnimplementedError(
          "CANN's ACL cannot use a thread's stream; wait for the thread with HcommFenceOnThread");
    *info = found->acl_stream();
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace npulink::hcomm
