// The module acl.rt. acl/rt.pyi has its types.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <type_traits>
#include <utility>

#include "acl/acl.h"
#include "client/python/binding/interpreter.h"
#include "client/python/binding/module.h"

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

template <>
struct Convert<Int> {
  static Int From(PyObject* object) {
    int overflow = 0;
    const int64_t value =
        PyLong_AsLongLongAndOverflow(Object::Take(PyNumber_Index(object)).get(), &overflow);
    return {overflow == 0 ? value : overflow > 0 ? INT64_MAX : INT64_MIN};
  }
};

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
void Plain(const Object& module, const char* name, Result (*function)(Inputs...)) {
  Define(module, name, [function](IntFor<Inputs>... inputs) {
    return Unlocked(function, inputs.template As<Inputs>()...);
  });
}

template <typename Output, typename... Inputs>
void ResultFirst(const Object& module, const char* name, aclError (*function)(Output*, Inputs...)) {
  Define(module, name, [function](IntFor<Inputs>... inputs) {
    Output output{};
    const aclError code = Unlocked(function, &output, inputs.template As<Inputs>()...);
    return std::tuple(ToPython(output), code);
  });
}

template <typename Output>
void ResultLast(const Object& module, const char* name, aclError (*function)(void*, Output*)) {
  Define(module, name, [function](Int handle) {
    Output output{};
    const aclError code = Unlocked(function, handle.As<void*>(), &output);
    return std::tuple(ToPython(output), code);
  });
}

// A message may have been cut in the middle of a character.
Object TextOrNone(const char* text) {
  return text == nullptr ? Object() : Object::Bytes(text).Attribute("decode")("utf-8", "replace");
}

// Takes over both references. There is no caller to raise an exception in.
void CallAndRelease(PyObject* function, PyObject* argument) {
  PyObject* const result = PyObject_CallFunctionObjArgs(function, argument, nullptr);
  if (result == nullptr) PyErr_WriteUnraisable(function);
  Py_XDECREF(result);
  Py_DECREF(function);
  Py_DECREF(argument);
}

aclError LaunchCallback(const Object& function, const Object& data, Int type, Int stream) {
  if (PyCallable_Check(function.get()) == 0)
    Raise(PyExc_TypeError, "the callback must be callable");
  const aclrtCallback run = [](void* pair) {
    WithLock([&] {
      PyObject* const callee = Py_NewRef(PyTuple_GetItem(static_cast<PyObject*>(pair), 0));
      PyObject* const argument = Py_NewRef(PyTuple_GetItem(static_cast<PyObject*>(pair), 1));
      Py_DECREF(static_cast<PyObject*>(pair));
      CallAndRelease(callee, argument);
    });
  };
  PyObject* const pair = Object::Of(std::pair(function, data)).release();
  const aclError code = Unlocked(aclrtLaunchCallback, run, pair, type.As<aclrtCallbackBlockType>(),
                                 stream.As<void*>());
  if (code != ACL_SUCCESS) Py_DECREF(pair);
  return code;
}

// Guarded by the interpreter lock.
PyObject* exception_callback = nullptr;

aclError SetExceptionCallback(const Object& function) {
  if (!function.is_none() && PyCallable_Check(function.get()) == 0) {
    Raise(PyExc_TypeError, "the callback must be callable, or None");
  }
  const aclrtExceptionInfoCallback run = [](aclrtExceptionInfo* info) {
    WithLock([&] {
      if (exception_callback == nullptr) return;
      CallAndRelease(Py_NewRef(exception_callback), PyLong_FromVoidPtr(info));
    });
  };
  Py_XDECREF(
      std::exchange(exception_callback, function.is_none() ? nullptr : Py_NewRef(function.get())));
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

aclError SetStreamAttribute(Int stream, Int number, const Object& members) {
  const auto attribute = number.As<aclrtStreamAttr>();
  const char* const member = MemberOf(attribute);
  if (!PyDict_Check(members.get())) Raise(PyExc_TypeError, "the value must be a dict");
  const bool given = member != nullptr && PyMapping_HasKeyString(members.get(), member) != 0;
  aclrtStreamAttrValue value{};
  if (given) {
    const Int content = members[member].As<Int>();
    if (attribute == ACL_STREAM_ATTR_FAILURE_MODE) {
      value.failureMode = content.As<uint64_t>();
    } else {
      value.reserve[0] = content.As<uint32_t>();
    }
  }
  return Unlocked(aclrtSetStreamAttribute, stream.As<void*>(), attribute,
                  given || member == nullptr ? &value : nullptr);
}

auto GetStreamAttribute(Int stream, Int number) {
  const auto attribute = number.As<aclrtStreamAttr>();
  aclrtStreamAttrValue value{};
  const aclError code = Unlocked(aclrtGetStreamAttribute, stream.As<void*>(), attribute, &value);
  std::map<std::string, uint64_t> members;
  if (code == ACL_SUCCESS) {
    members[MemberOf(attribute)] =
        attribute == ACL_STREAM_ATTR_FAILURE_MODE ? value.failureMode : value.reserve[0];
  }
  return std::tuple(members, code);
}

auto GetMemInfo(Int attribute) {
  size_t free = 0;
  size_t total = 0;
  const aclError code = Unlocked(aclrtGetMemInfo, attribute.As<aclrtMemAttr>(), &free, &total);
  return std::tuple(free, total, code);
}

void DefineRt(const Object& m) {
  StopCallbacksAtExit();

  // The package itself offers these.
  Define(m, "_init", [](const std::string& path) { return Unlocked(aclInit, path.c_str()); });
  Plain(m, "_finalize", aclFinalize);
  Define(m, "_get_soc_name", [] { return TextOrNone(Unlocked(aclrtGetSocName)); });
  Define(m, "_get_recent_err_msg", [] { return TextOrNone(aclGetRecentErrMsg()); });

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
  Define(m, "set_stream_attribute", SetStreamAttribute);
  Define(m, "get_stream_attribute", GetStreamAttribute);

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
  Define(m, "get_mem_info", GetMemInfo);

  Define(m, "launch_callback", LaunchCallback);
  Plain(m, "subscribe_report", aclrtSubscribeReport);
  Plain(m, "unsubscribe_report", aclrtUnSubscribeReport);
  Plain(m, "process_report", aclrtProcessReport);

  Plain(m, "get_last_error", aclrtGetLastError);
  Plain(m, "peek_at_last_error", aclrtPeekAtLastError);
  Define(m, "set_exception_info_callback", SetExceptionCallback);
  Plain(m, "get_task_id_from_exception_info", aclrtGetTaskIdFromExceptionInfo);
  Plain(m, "get_stream_id_from_exception_info", aclrtGetStreamIdFromExceptionInfo);
  Plain(m, "get_thread_id_from_exception_info", aclrtGetThreadIdFromExceptionInfo);
  Plain(m, "get_device_id_from_exception_info", aclrtGetDeviceIdFromExceptionInfo);
  Plain(m, "get_error_code_from_exception_info", aclrtGetErrorCodeFromExceptionInfo);
}

}  // namespace

PyMODINIT_FUNC PyInit_rt() { return NewModule("acl.rt", DefineRt); }

}  // namespace npulink::python
