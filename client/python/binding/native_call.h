// How the module npulink._core calls the library.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_NATIVE_CALL_H_
#define NPULINK_CLIENT_PYTHON_BINDING_NATIVE_CALL_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/python/binding/interpreter.h"
#include "client/python/binding/module.h"

namespace npulink::python {

// None for success, or else an instance of npulink.Error.
inline Object ErrorFor(const absl::Status& status) {
  if (status.ok()) return {};
  return Object::Import("npulink._errors")
      .Attribute("from_status")(absl::StatusCodeToString(status.code()),
                                Object::Bytes(status.message()));
}

inline void OrRaise(const absl::Status& status) {
  if (!status.ok()) ErrorFor(status).Throw();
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
