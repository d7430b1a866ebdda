#include "client/python/binding/module.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <new>
#include <string>

namespace npulink::python {
namespace {

// No C++ exception may reach the interpreter.
template <typename Body>
PyObject* Guard(Body body) {
  try {
    return body().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

struct FunctionRecord {
  PyMethodDef definition;
  Callable callable;
};

PyObject* CallFunction(PyObject* capsule, PyObject* arguments) {
  const auto* const record = static_cast<FunctionRecord*>(PyCapsule_GetPointer(capsule, nullptr));
  return Guard([&] { return record->callable(arguments); });
}

void Deallocate(PyObject* object) {
  const Instance& instance = *reinterpret_cast<Instance*>(object);
  if (instance.weak_references != nullptr) PyObject_ClearWeakRefs(object);
  if (instance.value != nullptr) instance.destroy(instance.value);
  PyTypeObject* const type = Py_TYPE(object);
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF(reinterpret_cast<PyObject*>(type));
}

// A built-in function does not bind to an object by itself, as a Python function does.
struct UnboundMethod {
  Object function;
  Object bind = Object::Import("types").Attribute("MethodType");
};

PyObject* BindMethod(PyObject* self, PyObject* object, PyObject* /*type*/) {
  return Guard([&] {
    const UnboundMethod& method = Class<UnboundMethod>::From(self);
    return object == nullptr ? method.function
                             : method.bind(method.function, Object::Borrow(object));
  });
}

}  // namespace

Object NewFunction(const char* name, Callable callable) {
  auto* const record = new FunctionRecord{{name, CallFunction, METH_VARARGS}, std::move(callable)};
  const Object capsule = Object::Take(PyCapsule_New(record, nullptr, nullptr));
  return Object::Take(PyCFunction_NewEx(&record->definition, capsule.get(), nullptr));
}

Object NewMethod(const char* name, Callable callable) {
  return Object::Of(UnboundMethod{NewFunction(name, std::move(callable))});
}

Object NewClass(const Object& module, const char* name, std::vector<PyType_Slot> slots) {
  static std::array<PyMemberDef, 2> members = {
      {{"__weaklistoffset__", T_PYSSIZET, offsetof(Instance, weak_references), READONLY}}};
  slots.insert(slots.end(), {{Py_tp_new, reinterpret_cast<void*>(PyType_GenericNew)},
                             {Py_tp_dealloc, reinterpret_cast<void*>(Deallocate)},
                             {Py_tp_members, members.data()},
                             {0, nullptr}});
  // Before Python 3.11, the type keeps pointing at its name.
  const auto* const full_name =
      new std::string(module.Attribute("__name__").As<std::string>() + "." + name);
  PyType_Spec spec{full_name->c_str(), sizeof(Instance), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  Object type = Object::Take(PyType_FromSpec(&spec));
  module.Set(name, type);
  return type;
}

PyObject* NewModule(const char* name, void (*define)(const Object& module)) {
  static PyModuleDef definition{.m_base = PyModuleDef_HEAD_INIT, .m_name = name, .m_size = -1};
  return Guard([&] {
    Object module = Object::Take(PyModule_Create(&definition));
    const Class<UnboundMethod> methods(module, "_Method",
                                       {{Py_tp_descr_get, reinterpret_cast<void*>(BindMethod)}});
    if (PyObject_DelAttrString(module.get(), "_Method") != 0) throw Raised();
    define(module);
    return module;
  });
}

}  // namespace npulink::python
