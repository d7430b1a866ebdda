// Python objects, and their conversion from and to C++ values.
//
// One build serves every Python from 3.10, so the modules keep to its stable ABI. pybind11 cannot,
// and nanobind needs Python 3.12 or a package beside this one for that.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_OBJECT_H_
#define NPULINK_CLIENT_PYTHON_BINDING_OBJECT_H_

#include <Python.h>

#include <concepts>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace npulink::python {

// This is thrown when a Python exception has been set.
struct Raised : std::exception {};

[[noreturn]] inline void Raise(PyObject* type, const char* text) {
  PyErr_SetString(type, text);
  throw Raised();
}

// From() reads a borrowed object, or raises TypeError. To() makes a new one.
template <typename T>
struct Convert;

// This owns a reference, and so needs the interpreter lock.
class Object {
 public:
  Object() : Object(Py_NewRef(Py_None)) {}
  Object(const Object& other) : Object(Py_XNewRef(other.pointer_)) {}
  Object(Object&& other) noexcept : Object(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() { Py_XDECREF(pointer_); }

  // Takes the result of a call that gives a new reference, or null with an exception.
  static Object Take(PyObject* result) {
    return result != nullptr ? Object(result) : throw Raised();
  }
  static Object Borrow(PyObject* pointer) { return Take(Py_XNewRef(pointer)); }
  static Object Import(const char* name) { return Take(PyImport_ImportModule(name)); }
  static Object Bytes(absl::string_view bytes) {
    return Take(PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
  }
  template <typename T>
  static Object Of(T value) {
    return Convert<T>::To(std::move(value));
  }

  template <typename T>
  decltype(auto) As() const {
    return Convert<T>::From(pointer_);
  }
  Object Attribute(const char* name) const { return Take(PyObject_GetAttrString(pointer_, name)); }
  Object operator[](const char* key) const { return Take(PyMapping_GetItemString(pointer_, key)); }
  template <typename... Arguments>
  Object operator()(Arguments... arguments) const {
    return Take(PyObject_CallFunctionObjArgs(pointer_, Of(std::move(arguments)).get()..., nullptr));
  }
  template <typename T>
  void Set(const char* name, T value) const {
    if (PyObject_SetAttrString(pointer_, name, Of(std::move(value)).get()) != 0) throw Raised();
  }
  // The object is an instance of an exception.
  [[noreturn]] void Throw() const {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(pointer_)), pointer_);
    throw Raised();
  }

  PyObject* get() const { return pointer_; }
  PyObject* release() { return std::exchange(pointer_, nullptr); }
  bool is_none() const { return pointer_ == Py_None; }

 private:
  explicit Object(PyObject* pointer) : pointer_(pointer) {}

  PyObject* pointer_;
};

// The result is a copy, since converting an item may run code that changes a list.
inline Object TupleOf(PyObject* sequence) {
  if (PySequence_Check(sequence) == 0 || PyUnicode_Check(sequence) || PyBytes_Check(sequence)) {
    Raise(PyExc_TypeError, "an argument must be a sequence");
  }
  return Object::Take(PySequence_Tuple(sequence));
}

template <>
struct Convert<Object> {
  static Object From(PyObject* object) { return Object::Borrow(object); }
  static Object To(Object object) { return object; }
};

template <>
struct Convert<bool> {
  static bool From(PyObject* object) {
    const int truth = PyObject_IsTrue(object);
    return truth >= 0 ? truth != 0 : throw Raised();
  }
  static Object To(bool value) { return Object::Take(PyBool_FromLong(value ? 1 : 0)); }
};

template <std::integral T>
struct Convert<T> {
  static T From(PyObject* object) {
    const Object number = Object::Take(PyNumber_Index(object));
    const auto value = [&] {
      if constexpr (std::is_signed_v<T>)
        return PyLong_AsLongLong(number.get());
      else
        return PyLong_AsUnsignedLongLong(number.get());
    }();
    if (PyErr_Occurred() != nullptr || !std::in_range<T>(value)) {
      Raise(PyExc_TypeError, "an int is outside the range of its argument");
    }
    return static_cast<T>(value);
  }
  static Object To(T value) {
    if constexpr (std::is_signed_v<T>)
      return Object::Take(PyLong_FromLongLong(value));
    else
      return Object::Take(PyLong_FromUnsignedLongLong(value));
  }
};

template <>
struct Convert<float> {
  static Object To(float value) { return Object::Take(PyFloat_FromDouble(value)); }
};

// A peer may send any bytes, so those that are not UTF-8 pass as surrogates.
template <>
struct Convert<std::string> {
  static std::string From(PyObject* object) {
    if (!PyBytes_Check(object) && !PyUnicode_Check(object)) {
      Raise(PyExc_TypeError, "an argument must be a str or bytes");
    }
    const Object bytes =
        PyBytes_Check(object)
            ? Object::Borrow(object)
            : Object::Take(PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape"));
    return {PyBytes_AsString(bytes.get()), static_cast<size_t>(PyBytes_Size(bytes.get()))};
  }
  static Object To(const std::string& text) {
    return Object::Take(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
  }
};

template <>
struct Convert<const char*> {
  static Object To(const char* text) { return Convert<std::string>::To(text); }
};

template <typename T>
struct Convert<std::optional<T>> {
  static std::optional<T> From(PyObject* object) {
    return object == Py_None ? std::nullopt : std::optional<T>(Convert<T>::From(object));
  }
};

template <typename T>
struct Convert<std::vector<T>> {
  static std::vector<T> From(PyObject* object) {
    const Object items = TupleOf(object);
    const Py_ssize_t count = PyTuple_Size(items.get());
    std::vector<T> values;
    values.reserve(count);
    for (Py_ssize_t i = 0; i < count; ++i)
      values.push_back(Convert<T>::From(PyTuple_GetItem(items.get(), i)));
    return values;
  }
  static Object To(std::vector<T> values) {
    Object list = Object::Take(PyList_New(0));
    for (T& value : values) {
      if (PyList_Append(list.get(), Object::Of(std::move(value)).get()) != 0) throw Raised();
    }
    return list;
  }
};

// The elements for classes of a module are references into their objects.
template <typename... Types>
auto Unpack(PyObject* tuple) {
  if (PyTuple_Size(tuple) != sizeof...(Types))
    Raise(PyExc_TypeError, "the number of arguments or items is wrong");
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::tuple<decltype(Convert<Types>::From(tuple))...>{
        Convert<Types>::From(PyTuple_GetItem(tuple, kIndex))...};
  }(std::index_sequence_for<Types...>());
}

template <typename... Types>
struct Convert<std::tuple<Types...>> {
  static std::tuple<Types...> From(PyObject* object) {
    return Unpack<Types...>(TupleOf(object).get());
  }
  static Object To(std::tuple<Types...> values) {
    return std::apply(
        [](Types&... value) {
          return Object::Take(
              PyTuple_Pack(sizeof...(Types), Object::Of(std::move(value)).get()...));
        },
        values);
  }
};

template <typename First, typename Second>
struct Convert<std::pair<First, Second>> {
  using AsTuple = Convert<std::tuple<First, Second>>;
  static std::pair<First, Second> From(PyObject* object) {
    return std::make_from_tuple<std::pair<First, Second>>(AsTuple::From(object));
  }
  static Object To(std::pair<First, Second> pair) { return AsTuple::To(std::move(pair)); }
};

template <typename Key, typename Value>
struct Convert<std::map<Key, Value>> {
  using AsList = Convert<std::vector<std::pair<Key, Value>>>;
  static std::map<Key, Value> From(PyObject* object) {
    if (!PyDict_Check(object)) Raise(PyExc_TypeError, "an argument must be a dict");
    const auto items = AsList::From(Object::Take(PyDict_Items(object)).get());
    return {items.begin(), items.end()};
  }
  static Object To(const std::map<Key, Value>& map) {
    return Object::Borrow(reinterpret_cast<PyObject*>(&PyDict_Type))(
        AsList::To({map.begin(), map.end()}));
  }
};

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_OBJECT_H_
