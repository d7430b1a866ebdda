// The module hixl._engine. hixl/_engine.pyi has its types, and hixl/_hixl.py the vendor's class.

#include "hixl/hixl.h"

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "client/python/binding/interpreter.h"
#include "client/python/binding/module.h"

namespace npulink::python {

template <>
struct Convert<ge::AscendString> {
  static ge::AscendString From(PyObject* object) {
    const std::string text = Convert<std::string>::From(object);
    return {text.data(), text.size()};
  }
  static Object To(const ge::AscendString& text) {
    return Object::Of(std::string(text.GetString(), text.GetLength()));
  }
};

template <typename T>
  requires std::is_enum_v<T>
struct Convert<T> {
  using AsNumber = Convert<std::underlying_type_t<T>>;
  static T From(PyObject* object) { return static_cast<T>(AsNumber::From(object)); }
  static Object To(T value) { return AsNumber::To(static_cast<std::underlying_type_t<T>>(value)); }
};

// A transfer may have a great many of these, so they are read here and not in Python.
template <>
struct Convert<hixl::TransferOpDesc> {
  static hixl::TransferOpDesc From(PyObject* object) {
    static PyObject* const local = PyUnicode_InternFromString("local_addr");
    static PyObject* const remote = PyUnicode_InternFromString("remote_addr");
    static PyObject* const length = PyUnicode_InternFromString("len");
    const auto field = [object](PyObject* name) {
      PyObject* const value = PyObject_GetAttr(object, name);
      if (value == nullptr) Raise(PyExc_TypeError, "each of op_descs must be a TransferOpDesc");
      return Object::Take(value).As<uint64_t>();
    };
    return {field(local), field(remote), field(length)};
  }
};

template <>
struct Convert<hixl::TransferResult> {
  static Object To(const hixl::TransferResult& result) {
    return Object::Of(std::tuple(reinterpret_cast<uintptr_t>(result.req),
                                 reinterpret_cast<uintptr_t>(result.user_data), result.status));
  }
};

template <>
struct Convert<hixl::NotifyDesc> {
  static Object To(const hixl::NotifyDesc& notify) {
    return Object::Of(std::pair(notify.name, notify.notify_msg));
  }
};

namespace {

using namespace ::hixl;  // This file names nearly all of it.
using Descriptors = std::vector<TransferOpDesc>;

struct HixlEngine {
  ~HixlEngine() {
    WithoutLock([this] { engine.Finalize(); });
  }

  // Any call may wait for the daemon, so none holds the interpreter lock.
  Status Call(absl::FunctionRef<Status(Hixl&)> body) {
    Status status = FAILED;
    WithoutLock([&] { status = body(engine); });
    return status;
  }

  // For a call with one output, which follows the status.
  template <typename Output>
  std::pair<Status, Output> Get(absl::FunctionRef<Status(Hixl&, Output&)> body) {
    Output output{};
    const Status status = Call([&](Hixl& hixl) { return body(hixl, output); });
    return {status, std::move(output)};
  }

  std::pair<Status, uintptr_t> GetHandle(absl::FunctionRef<Status(Hixl&, void*&)> body) {
    const auto [status, handle] = Get<void*>(body);
    return {status, reinterpret_cast<uintptr_t>(handle)};
  }

  Hixl engine;
  std::atomic<bool> initialized = false;
};

void* Pointer(uintptr_t value) { return reinterpret_cast<void*>(value); }

void DefineConstants(const Object& module) {
#define NPULINK_CONSTANT(name) module.Set(#name, name)
  NPULINK_CONSTANT(SUCCESS);
  NPULINK_CONSTANT(PARAM_INVALID);
  NPULINK_CONSTANT(TIMEOUT);
  NPULINK_CONSTANT(NOT_CONNECTED);
  NPULINK_CONSTANT(ALREADY_CONNECTED);
  NPULINK_CONSTANT(NOTIFY_FAILED);
  NPULINK_CONSTANT(UNSUPPORTED);
  NPULINK_CONSTANT(RESOURCE_EXHAUSTED);
  NPULINK_CONSTANT(FAILED);
  NPULINK_CONSTANT(OPTION_AUTO_CONNECT);
  NPULINK_CONSTANT(OPTION_BUFFER_POOL);
  NPULINK_CONSTANT(OPTION_ENABLE_USE_FABRIC_MEM);
  NPULINK_CONSTANT(OPTION_GLOBAL_RESOURCE_CONFIG);
  NPULINK_CONSTANT(OPTION_LOCAL_COMM_RES);
  NPULINK_CONSTANT(OPTION_RDMA_SERVICE_LEVEL);
  NPULINK_CONSTANT(OPTION_RDMA_TRAFFIC_CLASS);
  NPULINK_CONSTANT(FEATURE_NOT_SUPPORTED);
  NPULINK_CONSTANT(FEATURE_SUPPORTED);
#undef NPULINK_CONSTANT
}

void DefineSetUp(Class<HixlEngine>& type) {
  type.Constructor([] { return std::make_unique<HixlEngine>(); });
  type.Method("initialize", [](HixlEngine& self, const AscendString& name,
                               const std::map<AscendString, AscendString>& options) {
    if (self.initialized) return SUCCESS;
    const Status status = self.Call([&](Hixl& hixl) { return hixl.Initialize(name, options); });
    if (status == SUCCESS) self.initialized = true;
    return status;
  });
  type.Method("finalize", [](HixlEngine& self) {
    self.initialized = false;
    WithoutLock([&] { self.engine.Finalize(); });
  });
  type.Method("register_mem", [](HixlEngine& self, uintptr_t address, size_t length, MemType kind) {
    return self.GetHandle([&](Hixl& hixl, MemHandle& handle) {
      return hixl.RegisterMem({address, length}, kind, handle);
    });
  });
  type.Method("deregister_mem", [](HixlEngine& self, uintptr_t handle) {
    return self.Call([&](Hixl& hixl) { return hixl.DeregisterMem(Pointer(handle)); });
  });
}

void DefineConnections(Class<HixlEngine>& type) {
  for (const auto& [name, method] : {std::pair("connect", &Hixl::Connect),
                                     {"disconnect", &Hixl::Disconnect},
                                     {"connect_async", &Hixl::ConnectAsync},
                                     {"disconnect_async", &Hixl::DisconnectAsync}}) {
    type.Method(name,
                [call = method](HixlEngine& self, const AscendString& remote, int32_t timeout) {
                  return self.Call([&](Hixl& hixl) { return (hixl.*call)(remote, timeout); });
                });
  }
  type.Method("connect_status", [](HixlEngine& self, const AscendString& remote) {
    return self.Get<AsyncConnectStatus>(
        [&](Hixl& hixl, auto& status) { return hixl.GetAsyncConnectStatus(remote, status); });
  });
  type.Method("connect_statuses", [](HixlEngine& self) {
    return self.Get<std::map<AscendString, AsyncConnectStatus>>(
        [](Hixl& hixl, auto& statuses) { return hixl.GetAsyncConnectStatus(statuses); });
  });
}

void DefineTransfers(Class<HixlEngine>& type) {
  type.Method("transfer_sync", [](HixlEngine& self, const AscendString& remote, TransferOp op,
                                  const Descriptors& descriptors, int32_t timeout) {
    return self.Call(
        [&](Hixl& hixl) { return hixl.TransferSync(remote, op, descriptors, timeout); });
  });
  type.Method("transfer_async", [](HixlEngine& self, const AscendString& remote, TransferOp op,
                                   const Descriptors& descriptors, uintptr_t user_data) {
    return self.GetHandle([&](Hixl& hixl, TransferReq& request) {
      return hixl.TransferAsync(remote, op, descriptors, {Pointer(user_data)}, request);
    });
  });
  type.Method("transfer_status", [](HixlEngine& self, uintptr_t request) {
    return self.Get<TransferStatus>(
        [&](Hixl& hixl, auto& status) { return hixl.GetTransferStatus(Pointer(request), status); });
  });
  type.Method("transfer_statuses", [](HixlEngine& self, uint32_t most, bool skip_waiting) {
    return self.Get<std::vector<TransferResult>>([&](Hixl& hixl, auto& results) {
      return hixl.GetTransferStatus(GetTransferStatusArgs{most, skip_waiting}, results);
    });
  });
  type.Method("send_notify", [](HixlEngine& self, const AscendString& remote,
                                const AscendString& name, const AscendString& message,
                                int32_t timeout) {
    return self.Call([&](Hixl& hixl) { return hixl.SendNotify(remote, {name, message}, timeout); });
  });
  type.Method("get_notifies", [](HixlEngine& self) {
    return self.Get<std::vector<NotifyDesc>>(
        [](Hixl& hixl, auto& notifies) { return hixl.GetNotifies(notifies); });
  });
}

void DefineHixl(const Object& module) {
  DefineConstants(module);
  Class<HixlEngine> type(module, "Engine");
  DefineSetUp(type);
  DefineConnections(type);
  DefineTransfers(type);
  Define(module, "get_capability", [](FeatureType feature) {
    int32_t value = FEATURE_NOT_SUPPORTED;
    const Status status = Hixl::GetCapability(feature, value);
    return std::pair(status, value);
  });
}

}  // namespace

PyMODINIT_FUNC PyInit__engine() { return NewModule("hixl._engine", DefineHixl); }

}  // namespace npulink::python
