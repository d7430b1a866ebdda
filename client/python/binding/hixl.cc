// The module hixl._engine. hixl/_engine.pyi has its types.

#include "hixl/hixl.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "client/python/binding/interpreter.h"

namespace py = pybind11;

// A C++ peer may send any bytes, so those that are not UTF-8 pass as surrogates.
template <>
struct pybind11::detail::type_caster<ge::AscendString> {
  PYBIND11_TYPE_CASTER(ge::AscendString, const_name("str"));

  bool load(handle source, bool /*convert*/) {
    const auto encoded = PyBytes_Check(source.ptr())
                             ? reinterpret_borrow<object>(source)
                             : reinterpret_steal<object>(PyUnicode_AsEncodedString(
                                   source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded) {
      PyErr_Clear();
      return false;
    }
    value = ge::AscendString(PyBytes_AS_STRING(encoded.ptr()), PyBytes_GET_SIZE(encoded.ptr()));
    return true;
  }

  static handle cast(const ge::AscendString& text, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return PyUnicode_DecodeUTF8(text.GetString(), static_cast<Py_ssize_t>(text.GetLength()),
                                "surrogateescape");
  }
};

namespace npulink::python {
namespace {

using namespace ::hixl;  // This file names nearly all of it.
using namespace pybind11::literals;
using Descriptors = std::vector<TransferOpDesc>;

constexpr int32_t kDefaultTimeoutMs = 1000;

struct Instance {
  ~Instance() {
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

template <typename Struct, typename Field>
void PointerField(py::class_<Struct>& type, const char* name, Field Struct::*field) {
  type.def_property(
      name, [field](const Struct& self) { return reinterpret_cast<uintptr_t>(self.*field); },
      [field](Struct& self, uintptr_t value) { self.*field = Pointer(value); });
}

void DefineConstants(py::module_& module) {
#define NPULINK_CONSTANT(name) module.attr(#name) = name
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

void DefineEnums(py::module_& module) {
  py::enum_<FeatureType>(module, "FeatureType")
      .value("AUTO_CONNECT", AUTO_CONNECT)
      .value("CLIENT_SERVER_COMM", CLIENT_SERVER_COMM)
      .export_values();
  py::enum_<MemType>(module, "MemType")
      .value("MEM_DEVICE", MEM_DEVICE)
      .value("MEM_HOST", MEM_HOST)
      .export_values();
  py::enum_<TransferOp>(module, "TransferOp")
      .value("READ", READ)
      .value("WRITE", WRITE)
      .export_values();
  py::enum_<TransferStatus>(module, "TransferStatus")
      .value("WAITING", TransferStatus::WAITING)
      .value("COMPLETED", TransferStatus::COMPLETED)
      .value("TIMEOUT", TransferStatus::TIMEOUT)
      .value("FAILED", TransferStatus::FAILED);
  py::enum_<AsyncConnectStatus>(module, "AsyncConnectStatus")
      .value("NOT_CONNECT", AsyncConnectStatus::NOT_CONNECT)
      .value("CONNECT_PENDING", AsyncConnectStatus::CONNECT_PENDING)
      .value("CONNECTING", AsyncConnectStatus::CONNECTING)
      .value("CONNECTED", AsyncConnectStatus::CONNECTED)
      .value("CONNECT_FAILED", AsyncConnectStatus::CONNECT_FAILED)
      .value("DISCONNECT_PENDING", AsyncConnectStatus::DISCONNECT_PENDING)
      .value("DISCONNECTING", AsyncConnectStatus::DISCONNECTING)
      .export_values();
}

void DefineStructs(py::module_& module) {
  py::class_<MemDesc>(module, "MemDesc")
      .def(py::init<uintptr_t, size_t>(), "addr"_a = 0, "len"_a = 0)
      .def_readwrite("addr", &MemDesc::addr)
      .def_readwrite("len", &MemDesc::len);
  py::class_<TransferOpDesc>(module, "TransferOpDesc")
      .def(py::init<uintptr_t, uintptr_t, size_t>(), "local_addr"_a = 0, "remote_addr"_a = 0,
           "len"_a = 0)
      .def_readwrite("local_addr", &TransferOpDesc::local_addr)
      .def_readwrite("remote_addr", &TransferOpDesc::remote_addr)
      .def_readwrite("len", &TransferOpDesc::len);
  py::class_<NotifyDesc>(module, "NotifyDesc")
      .def(py::init<AscendString, AscendString>(), "name"_a = "", "notify_msg"_a = "")
      .def_readwrite("name", &NotifyDesc::name)
      .def_readwrite("notify_msg", &NotifyDesc::notify_msg);
  py::class_<GetTransferStatusArgs>(module, "GetTransferStatusArgs")
      .def(py::init<uint32_t, bool>(), "max_query_count"_a = UINT32_MAX, "skip_waiting"_a = false)
      .def_readwrite("max_query_count", &GetTransferStatusArgs::max_query_count)
      .def_readwrite("skip_waiting", &GetTransferStatusArgs::skip_waiting);

  py::class_<TransferArgs> arguments(module, "TransferArgs");
  arguments.def(py::init());
  PointerField(arguments, "user_data", &TransferArgs::user_data);

  py::class_<TransferResult> result(module, "TransferResult");
  result.def(py::init()).def_readonly("status", &TransferResult::status);
  PointerField(result, "req", &TransferResult::req);
  PointerField(result, "user_data", &TransferResult::user_data);
}

void DefineSetUp(py::class_<Instance>& type) {
  using Options = std::map<AscendString, AscendString>;
  type.def(py::init());
  type.def(
      "initialize",
      [](Instance& self, const AscendString& name, const Options& options) {
        if (self.initialized) return SUCCESS;
        const Status status = self.Call([&](Hixl& hixl) { return hixl.Initialize(name, options); });
        if (status == SUCCESS) self.initialized = true;
        return status;
      },
      "local_engine"_a, "options"_a = Options());
  type.def("finalize", [](Instance& self) {
    self.initialized = false;
    WithoutLock([&] { self.engine.Finalize(); });
  });
  type.def("register_mem", [](Instance& self, const MemDesc memory, MemType kind) {
    return self.GetHandle(
        [&](Hixl& hixl, MemHandle& handle) { return hixl.RegisterMem(memory, kind, handle); });
  });
  type.def("deregister_mem", [](Instance& self, uintptr_t handle) {
    return self.Call([&](Hixl& hixl) { return hixl.DeregisterMem(Pointer(handle)); });
  });
}

void DefineConnections(py::class_<Instance>& type) {
  for (const auto& [name, method] : {std::pair("connect", &Hixl::Connect),
                                     {"disconnect", &Hixl::Disconnect},
                                     {"connect_async", &Hixl::ConnectAsync},
                                     {"disconnect_async", &Hixl::DisconnectAsync}}) {
    type.def(
        name,
        [call = method](Instance& self, const AscendString& remote, int32_t timeout) {
          return self.Call([&](Hixl& hixl) { return (hixl.*call)(remote, timeout); });
        },
        "remote_engine"_a, "timeout_in_millis"_a = kDefaultTimeoutMs);
  }
  type.def("get_async_connect_status", [](Instance& self, const AscendString& remote) {
    return self.Get<AsyncConnectStatus>(
        [&](Hixl& hixl, auto& status) { return hixl.GetAsyncConnectStatus(remote, status); });
  });
  type.def("get_all_async_connect_status", [](Instance& self) {
    return self.Get<std::map<AscendString, AsyncConnectStatus>>(
        [](Hixl& hixl, auto& statuses) { return hixl.GetAsyncConnectStatus(statuses); });
  });
}

// Structs are copied, since another thread may change Python's copy during the call.
void DefineTransfers(py::class_<Instance>& type) {
  type.def(
      "transfer_sync",
      [](Instance& self, const AscendString& remote, TransferOp op, const Descriptors& descriptors,
         int32_t timeout) {
        return self.Call(
            [&](Hixl& hixl) { return hixl.TransferSync(remote, op, descriptors, timeout); });
      },
      "remote_engine"_a, "op"_a, "op_descs"_a, "timeout_in_millis"_a = kDefaultTimeoutMs);
  type.def(
      "transfer_async",
      [](Instance& self, const AscendString& remote, TransferOp op, const Descriptors& descriptors,
         const TransferArgs arguments) {
        return self.GetHandle([&](Hixl& hixl, TransferReq& request) {
          return hixl.TransferAsync(remote, op, descriptors, arguments, request);
        });
      },
      "remote_engine"_a, "op"_a, "op_descs"_a, "args"_a = TransferArgs());
  type.def("get_transfer_status", [](Instance& self, uintptr_t request) {
    return self.Get<TransferStatus>(
        [&](Hixl& hixl, auto& status) { return hixl.GetTransferStatus(Pointer(request), status); });
  });
  type.def(
      "get_all_transfer_status",
      [](Instance& self, const GetTransferStatusArgs filter) {
        return self.Get<std::vector<TransferResult>>(
            [&](Hixl& hixl, auto& results) { return hixl.GetTransferStatus(filter, results); });
      },
      "args"_a = GetTransferStatusArgs());
  type.def(
      "send_notify",
      [](Instance& self, const AscendString& remote, const NotifyDesc& notify, int32_t timeout) {
        return self.Call(
            [&, notify](Hixl& hixl) { return hixl.SendNotify(remote, notify, timeout); });
      },
      "remote_engine"_a, "notify"_a, "timeout_in_millis"_a = kDefaultTimeoutMs);
  type.def("get_notifies", [](Instance& self) {
    return self.Get<std::vector<NotifyDesc>>(
        [](Hixl& hixl, auto& notifies) { return hixl.GetNotifies(notifies); });
  });
}

}  // namespace

PYBIND11_MODULE(_engine, module) {
  DefineConstants(module);
  DefineEnums(module);
  DefineStructs(module);
  py::class_<Instance> type(module, "Hixl");
  DefineSetUp(type);
  DefineConnections(type);
  DefineTransfers(type);
  module.def("get_capability", [](FeatureType feature) {
    int32_t value = FEATURE_NOT_SUPPORTED;
    const Status status = Hixl::GetCapability(feature, value);
    return std::pair(status, value);
  });
}

}  // namespace npulink::python
