// Gives up and takes the interpreter lock in ways that survive the interpreter's exit.
//
// Python ends a thread that asks for the lock during its exit by unwinding it, which aborts the
// process at the first C++ destructor. Here such a thread sleeps until the process is gone.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_INTERPRETER_H_
#define NPULINK_CLIENT_PYTHON_BINDING_INTERPRETER_H_

#include "absl/functional/function_ref.h"

namespace npulink::python {

// For a thread that holds the lock. `body` must not touch Python.
void WithoutLock(absl::FunctionRef<void()> body);

// For any thread. It does nothing once Python has begun to exit. While `body` runs Python
// code, it must own nothing with a destructor.
void WithLock(absl::FunctionRef<void()> body);

// A module that uses WithLock calls this when it is imported.
void StopCallbacksAtExit();

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_INTERPRETER_H_
