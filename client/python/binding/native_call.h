// How the module npulink._core calls the library.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_NATIVE_CALL_H_
#define NPULINK_CLIENT_PYTHON_BINDING_NATIVE_CALL_H_

#include <pybind11/pybind11.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/python/binding/interpreter.h"

namespace npulink::python {

// None for success, or else an instance of npulink.Error.
inline pybind11::object ErrorFor(const absl::Status& status) {
  if (status.ok()) return pybind11::none();
  const pybind11::bytes message(status.message().data(), status.message().size());
  return pybind11::module_::import("npulink._errors")
      .attr("from_status")(absl::StatusCodeToString(status.code()), message);
}

inline void OrRaise(const absl::Status& status) {
  if (status.ok()) return;
  const pybind11::object error = ErrorFor(status);
  PyErr_SetObject(error.get_type().ptr(), error.ptr());
  throw pybind11::error_already_set();
}

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  OrRaise(result.status());
  return *std::move(result);
}

// Lets other Python threads run meanwhile. `call` must not touch Python.
template <typename Call>
auto Unlocked(Call call) {
  decltype(call()) result;
  WithoutLock([&] { result = call(); });
  return result;
}

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_NATIVE_CALL_H_
