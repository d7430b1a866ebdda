#include "client/python/binding/interpreter.h"

#include <Python.h>
#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "client/python/binding/module.h"

namespace npulink::python {
namespace {

std::atomic<bool> callbacks_stopped = false;
// Threads that may have seen the flag clear, and do not have the lock yet.
std::atomic<int> entering = 0;
// A forked child has none of those threads.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { entering = 0; });

// The unwinding has no exception object, which UBSan takes for a null reference.
__attribute__((no_sanitize("null"))) void SleepIfUnwound(absl::FunctionRef<void()> body) {
  try {
    body();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

}  // namespace

void WithoutLock(absl::FunctionRef<void()> body) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    body();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  SleepIfUnwound([&] { PyEval_RestoreThread(state); });
  if (thrown) std::rethrow_exception(thrown);
}

void WithLock(absl::FunctionRef<void()> body) {
  ++entering;
  if (callbacks_stopped) {
    --entering;
    return;
  }
  SleepIfUnwound([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    --entering;
    body();
    PyGILState_Release(state);
  });
}

void StopCallbacksAtExit() {
  const auto stop = [](PyObject* /*arguments*/) {
    callbacks_stopped = true;
    WithoutLock([] {
      while (entering > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    return Object();
  };
  Object::Import("atexit").Attribute("register")(NewFunction("stop_callbacks", stop));
}

}  // namespace npulink::python
