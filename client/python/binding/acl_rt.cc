// The module acl.rt. acl/rt.pyi has its types.

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "acl/acl.h"
#include "client/python/binding/interpreter.h"

namespace py = pybind11;

namespace npulink::python {
namespace {

// Any Python int. A wrong value must give a code and not an exception, so one that does not fit
// becomes a value that is just as wrong, and never wraps round to a right one.
struct Int {
  template <typename T>
  T As() const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(As<uintptr_t>());
    } else if constexpr (std::is_unsigned_v<T>) {
      return value < 0 || std::cmp_greater(value, std::numeric_limits<T>::max())
                 ? std::numeric_limits<T>::max()
                 : static_cast<T>(value);
    } else {
      return static_cast<T>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
    }
  }

  int64_t value = 0;
};

}  // namespace
}  // namespace npulink::python

template <>
struct pybind11::detail::type_caster<npulink::python::Int> {
  PYBIND11_TYPE_CASTER(npulink::python::Int, const_name("int"));

  bool load(handle source, bool /*convert*/) {
    const auto number = reinterpret_steal<object>(PyNumber_Index(source.ptr()));
    if (!number) {
      PyErr_Clear();
      return false;
    }
    int overflow = 0;
    value.value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    if (overflow != 0) value.value = overflow > 0 ? INT64_MAX : INT64_MIN;
    return true;
  }
};

namespace npulink::python {
namespace {

template <typename>
using IntFor = Int;

template <typename T>
auto ToPython(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<uintptr_t>(value);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<int>(value);
  } else {
    return value;
  }
}

// Any call may wait for the daemon, so none holds the interpreter lock.
template <typename Result, typename... Parameters, typename... Arguments>
Result Unlocked(Result (*function)(Parameters...), Arguments... arguments) {
  Result result{};
  WithoutLock([&] { result = function(arguments...); });
  return result;
}

// These three define a Python function for a C function that takes only numbers and handles, and
// whose result pointer is absent, first or last.
template <typename Result, typename... Inputs>
void Plain(py::module_& module, const char* name, Result (*function)(Inputs...)) {
  module.def(name, [function](IntFor<Inputs>... inputs) {
    return Unlocked(function, inputs.template As<Inputs>()...);
  });
}

template <typename Output, typename... Inputs>
void ResultFirst(py::module_& module, const char* name, aclError (*function)(Output*, Inputs...)) {
  module.def(name, [function](IntFor<Inputs>... inputs) {
    Output output{};
    const aclError code = Unlocked(function, &output, inputs.template As<Inputs>()...);
    return py::make_tuple(ToPython(output), code);
  });
}

template <typename Output>
void ResultLast(py::module_& module, const char* name, aclError (*function)(void*, Output*)) {
  module.def(name, [function](Int handle) {
    Output output{};
    const aclError code = Unlocked(function, handle.As<void*>(), &output);
    return py::make_tuple(ToPython(output), code);
  });
}

// A message may have been cut in the middle of a character.
py::object TextOrNone(const char* text) {
  return text == nullptr ? py::none() : py::bytes(text).attr("decode")("utf-8", "replace");
}

// Takes over both references. There is no caller to raise an exception in.
void CallAndRelease(PyObject* function, PyObject* argument) {
  PyObject* const result = PyObject_CallOneArg(function, argument);
  if (result == nullptr) PyErr_WriteUnraisable(function);
  Py_XDECREF(result);
  Py_DECREF(function);
  Py_DECREF(argument);
}

aclError LaunchCallback(const py::function& function, const py::object& data, Int type,
                        Int stream) {
  const aclrtCallback run = [](void* pair) {
    WithLock([&] {
      PyObject* const callee = Py_NewRef(PyTuple_GetItem(static_cast<PyObject*>(pair), 0));
      PyObject* const argument = Py_NewRef(PyTuple_GetItem(static_cast<PyObject*>(pair), 1));
      Py_DECREF(pair);
      CallAndRelease(callee, argument);
    });
  };
  const py::handle pair = py::make_tuple(function, data).release();
  const aclError code = Unlocked(aclrtLaunchCallback, run, pair.ptr(),
                                 type.As<aclrtCallbackBlockType>(), stream.As<void*>());
  if (code != ACL_SUCCESS) pair.dec_ref();
  return code;
}

// Guarded by the interpreter lock.
PyObject* exception_callback = nullptr;

aclError SetExceptionCallback(const py::object& function) {
  if (!function.is_none() && PyCallable_Check(function.ptr()) == 0) {
    throw py::type_error("the callback must be callable, or None");
  }
  const aclrtExceptionInfoCallback run = [](aclrtExceptionInfo* info) {
    WithLock([&] {
      if (exception_callback == nullptr) return;
      CallAndRelease(Py_NewRef(exception_callback), PyLong_FromVoidPtr(info));
    });
  };
  const auto previous = py::reinterpret_steal<py::object>(
      std::exchange(exception_callback, function.is_none() ? nullptr : Py_NewRef(function.ptr())));
  return aclrtSetExceptionInfoCallback(function.is_none() ? nullptr : run);
}

// The member of aclrtStreamAttrValue that the attribute uses, or null.
const char* MemberOf(aclrtStreamAttr attribute) {
  switch (attribute) {
    case ACL_STREAM_ATTR_FAILURE_MODE:
      return "failureMode";
    case ACL_STREAM_ATTR_FLOAT_OVERFLOW_CHECK:
      return "overflowSwitch";
    case ACL_STREAM_ATTR_USER_CUSTOM_TAG:
      return "userCustomTag";
    case ACL_STREAM_ATTR_CACHE_OP_INFO:
      return "cacheOpInfoSwitch";
    case ACL_STREAM_ATTR_PRIORITY:
      return "streamPriority";
  }
  return nullptr;
}

aclError SetStreamAttribute(Int stream, Int number, const py::dict& members) {
  const auto attribute = number.As<aclrtStreamAttr>();
  const char* const member = MemberOf(attribute);
  const bool given = member != nullptr && members.contains(member);
  aclrtStreamAttrValue value{};
  if (given) {
    py::detail::make_caster<Int> caster;
    if (!caster.load(members[member], true)) throw py::type_error("the value must be an int");
    const Int content = py::detail::cast_op<Int>(caster);
    if (attribute == ACL_STREAM_ATTR_FAILURE_MODE) {
      value.failureMode = content.As<uint64_t>();
    } else {
      value.reserve[0] = content.As<uint32_t>();
    }
  }
  return Unlocked(aclrtSetStreamAttribute, stream.As<void*>(), attribute,
                  given || member == nullptr ? &value : nullptr);
}

py::tuple GetStreamAttribute(Int stream, Int number) {
  const auto attribute = number.As<aclrtStreamAttr>();
  aclrtStreamAttrValue value{};
  const aclError code = Unlocked(aclrtGetStreamAttribute, stream.As<void*>(), attribute, &value);
  const py::dict members;
  if (code == ACL_SUCCESS) {
    members[MemberOf(attribute)] =
        attribute == ACL_STREAM_ATTR_FAILURE_MODE ? value.failureMode : value.reserve[0];
  }
  return py::make_tuple(members, code);
}

py::tuple GetMemInfo(Int attribute) {
  size_t free = 0;
  size_t total = 0;
  const aclError code = Unlocked(aclrtGetMemInfo, attribute.As<aclrtMemAttr>(), &free, &total);
  return py::make_tuple(free, total, code);
}

}  // namespace

PYBIND11_MODULE(rt, m) {
  py::module_::import("atexit").attr("register")(py::cpp_function(StopCallbacks));

  // The package itself offers these.
  m.def("_init", [](const std::string& path) { return Unlocked(aclInit, path.c_str()); });
  Plain(m, "_finalize", aclFinalize);
  m.def("_get_soc_name", [] { return TextOrNone(Unlocked(aclrtGetSocName)); });
  m.def("_get_recent_err_msg", [] { return TextOrNone(aclGetRecentErrMsg()); });

  Plain(m, "set_device", aclrtSetDevice);
  Plain(m, "reset_device", aclrtResetDevice);
  Plain(m, "reset_device_force", aclrtResetDeviceForce);
  Plain(m, "synchronize_device", aclrtSynchronizeDevice);
  ResultFirst(m, "get_device", aclrtGetDevice);
  ResultFirst(m, "get_device_count", aclrtGetDeviceCount);
  ResultFirst(m, "get_run_mode", aclrtGetRunMode);
  ResultFirst(m, "create_context", aclrtCreateContext);
  Plain(m, "destroy_context", aclrtDestroyContext);
  Plain(m, "set_context", aclrtSetCurrentContext);
  ResultFirst(m, "get_context", aclrtGetCurrentContext);

  ResultFirst(m, "create_stream", aclrtCreateStream);
  ResultFirst(m, "create_stream_with_config", aclrtCreateStreamWithConfig);
  Plain(m, "destroy_stream", aclrtDestroyStream);
  Plain(m, "destroy_stream_force", aclrtDestroyStreamForce);
  Plain(m, "set_stream_failure_mode", aclrtSetStreamFailureMode);
  Plain(m, "synchronize_stream", aclrtSynchronizeStream);
  Plain(m, "synchronize_stream_with_timeout", aclrtSynchronizeStreamWithTimeout);
  Plain(m, "stream_abort", aclrtStreamAbort);
  Plain(m, "stream_wait_event", aclrtStreamWaitEvent);
  ResultLast(m, "stream_query", aclrtStreamQuery);
  ResultLast(m, "stream_get_id", aclrtStreamGetId);
  m.def("set_stream_attribute", SetStreamAttribute);
  m.def("get_stream_attribute", GetStreamAttribute);

  ResultFirst(m, "create_event", aclrtCreateEvent);
  ResultFirst(m, "create_event_with_flag", aclrtCreateEventWithFlag);
  Plain(m, "destroy_event", aclrtDestroyEvent);
  Plain(m, "record_event", aclrtRecordEvent);
  Plain(m, "reset_event", aclrtResetEvent);
  Plain(m, "synchronize_event", aclrtSynchronizeEvent);
  ResultLast(m, "query_event_status", aclrtQueryEventStatus);
  ResultFirst(m, "event_elapsed_time", aclrtEventElapsedTime);

  ResultFirst(m, "malloc", aclrtMalloc);
  ResultFirst(m, "malloc_host", aclrtMallocHost);
  Plain(m, "free", aclrtFree);
  Plain(m, "free_host", aclrtFreeHost);
  Plain(m, "memcpy", aclrtMemcpy);
  Plain(m, "memcpy_async", aclrtMemcpyAsync);
  Plain(m, "memset", aclrtMemset);
  Plain(m, "memset_async", aclrtMemsetAsync);
  m.def("get_mem_info", GetMemInfo);

  m.def("launch_callback", LaunchCallback);
  Plain(m, "subscribe_report", aclrtSubscribeReport);
  Plain(m, "unsubscribe_report", aclrtUnSubscribeReport);
  Plain(m, "process_report", aclrtProcessReport);

  Plain(m, "get_last_error", aclrtGetLastError);
  Plain(m, "peek_at_last_error", aclrtPeekAtLastError);
  m.def("set_exception_info_callback", SetExceptionCallback);
  Plain(m, "get_task_id_from_exception_info", aclrtGetTaskIdFromExceptionInfo);
  Plain(m, "get_stream_id_from_exception_info", aclrtGetStreamIdFromExceptionInfo);
  Plain(m, "get_thread_id_from_exception_info", aclrtGetThreadIdFromExceptionInfo);
  Plain(m, "get_device_id_from_exception_info", aclrtGetDeviceIdFromExceptionInfo);
  Plain(m, "get_error_code_from_exception_info", aclrtGetErrorCodeFromExceptionInfo);
}

}  // namespace npulink::python
