// Defines a module's functions and classes. All arguments are positional.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_MODULE_H_
#define NPULINK_CLIENT_PYTHON_BINDING_MODULE_H_

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/python/binding/object.h"

namespace npulink::python {

// It takes the tuple of arguments.
using Callable = std::function<Object(PyObject*)>;

// The names must last for ever.
Object NewFunction(const char* name, Callable callable);
Object NewMethod(const char* name, Callable callable);
Object NewClass(const Object& module, const char* name, std::vector<PyType_Slot> slots);
// Gives the result of a module's PyInit function.
PyObject* NewModule(const char* name, void (*define)(const Object& module));

// This is what every object of such a class is.
struct Instance {
  PyObject head;
  PyObject* weak_references;
  void* value;
  void (*destroy)(void* value);
};

template <typename Result, typename... Parameters>
Callable Wrap(std::function<Result(Parameters...)> function) {
  return [function = std::move(function)](PyObject* arguments) {
    auto values = Unpack<std::decay_t<Parameters>...>(arguments);
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, std::move(values));
      return Object();
    } else {
      return Object::Of(std::apply(function, std::move(values)));
    }
  };
}

template <typename Function>
void Define(const Object& module, const char* name, Function function) {
  module.Set(name, NewFunction(name, Wrap(std::function(std::move(function)))));
}

// Each Python object of the class owns a T.
template <typename T>
class Class {
 public:
  Class(const Object& module, const char* name, std::vector<PyType_Slot> slots = {}) {
    type_ = NewClass(module, name, std::move(slots)).release();
  }

  // The function gives a std::unique_ptr<T>.
  template <typename Function>
  Class& Constructor(Function function) {
    return Construct(std::function(std::move(function)));
  }

  // The function's first parameter is the T.
  template <typename Function>
  Class& Method(const char* name, Function function) {
    Object::Borrow(type_).Set(name, NewMethod(name, Wrap(std::function(std::move(function)))));
    return *this;
  }

  static T& From(PyObject* object) {
    void* const value = InstanceOf(object).value;
    if (value == nullptr) Raise(PyExc_TypeError, "the object has not been initialized");
    return *static_cast<T*>(value);
  }

  static Object To(T value) {
    Object object = Object::Take(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type_), 0));
    Adopt(object, std::make_unique<T>(std::move(value)));
    return object;
  }

 private:
  template <typename... Parameters>
  Class& Construct(std::function<std::unique_ptr<T>(Parameters...)> make) {
    return Method("__init__",
                  [make = std::move(make)](const Object& self, Parameters... arguments) {
                    Adopt(self, make(std::forward<Parameters>(arguments)...));
                  });
  }

  static Instance& InstanceOf(PyObject* object) {
    if (PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(type_)) == 0) {
      Raise(PyExc_TypeError, "an argument has the wrong class");
    }
    return *reinterpret_cast<Instance*>(object);
  }

  static void Adopt(const Object& object, std::unique_ptr<T> value) {
    Instance& instance = InstanceOf(object.get());
    if (instance.value != nullptr) Raise(PyExc_TypeError, "the object is initialized already");
    instance.destroy = [](void* owned) { delete static_cast<T*>(owned); };
    instance.value = value.release();
  }

  static inline PyObject* type_ = nullptr;
};

// A type without a conversion of its own is a class of the module.
template <typename T>
struct Convert : Class<T> {};

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_MODULE_H_
