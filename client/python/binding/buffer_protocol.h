// The buffer protocol, which the stable ABI has from Python 3.11.
//
// Python 3.10 exports the same functions with the same struct, and will never change.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_BUFFER_PROTOCOL_H_
#define NPULINK_CLIENT_PYTHON_BINDING_BUFFER_PROTOCOL_H_

#include <Python.h>

extern "C" {

struct Py_buffer {
  void* buf;
  PyObject* obj;
  Py_ssize_t len;
  Py_ssize_t itemsize;
  int readonly;
  int ndim;
  char* format;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  Py_ssize_t* suboffsets;
  void* internal;
};

int PyObject_CheckBuffer(PyObject* object);
int PyObject_GetBuffer(PyObject* object, Py_buffer* view, int flags);

void PyBuffer_Release(Py_buffer* view);
}

namespace npulink::python {

inline constexpr int kGetBufferSlot = 1;

// A consumer asks for these parts of a view.
inline constexpr int kBufferFormat = 0x04;
inline constexpr int kBufferShape = 0x08;
inline constexpr int kBufferStrides = 0x10 | kBufferShape;
inline constexpr int kBufferColumnMajor = 0x40 | kBufferStrides;

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_BUFFER_PROTOCOL_H_
