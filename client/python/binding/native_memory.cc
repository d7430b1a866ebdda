#include "client/python/binding/native_memory.h"

#include <dlpack/dlpack.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/python/binding/native_call.h"
#include "npulink/session.h"

namespace py = pybind11;

namespace npulink::python {
namespace {

// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kUnusedCapsule = "dltensor";

// Shared memory, which is freed with the last copy of this.
struct Memory {
  std::shared_ptr<void> start;
  std::vector<int64_t> shape;
  std::string format;
  DLDataType type{};
};

Memory NewMemory(const Session& session, size_t bytes, std::vector<int64_t> shape,
                 std::string format, uint8_t type_code, uint8_t bits) {
  void* const start = OrRaise(Unlocked([&] { return session.Allocate(kHostMemory, bytes); }));
  // DLPack lets a view end on any thread, and after the interpreter.
  const auto release = [session](void* address) {
    const auto free = [&] { session.Free(address).IgnoreError(); };
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) return WithoutLock(free);
    free();
  };
  return {{start, release}, std::move(shape), std::move(format), {type_code, bits, 1}};
}

py::capsule ToCapsule(const Memory& memory) {
  struct Export {
    Memory memory;
    DLManagedTensor managed{};
  };
  auto* const exported = new Export{memory};
  exported->managed = {
      .dl_tensor = {.data = memory.start.get(),
                    .device = {kDLCPU, 0},
                    .ndim = static_cast<int>(memory.shape.size()),
                    .dtype = memory.type,
                    .shape = exported->memory.shape.data()},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return py::capsule(&exported->managed, kUnusedCapsule, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kUnusedCapsule) == 0) return;
    auto* const unused =
        static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnusedCapsule));
    unused->deleter(unused);
  });
}

// Another library's tensor, which stays in place while this lives.
struct Loan {
  uintptr_t address = 0;
  std::vector<int64_t> shape;
  int64_t item_bytes = 0;
  // The buffer protocol's, or DLPack's.
  std::string format;
  int type_code = -1;
  bool writable = true;
  bool contiguous = true;
  py::object keeper;
};

Loan BorrowBuffer(const py::object& tensor) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(tensor.ptr(), view.get(), PyBUF_RECORDS_RO) != 0) {
    // NumPy has no format for the types that other packages add to it, such as bfloat16.
    PyErr_Clear();
    if (PyObject_GetBuffer(tensor.ptr(), view.get(), PyBUF_STRIDED_RO) != 0) {
      throw py::error_already_set();
    }
  }
  Loan loan{.address = reinterpret_cast<uintptr_t>(view->buf),
            .shape = {view->shape, view->shape + view->ndim},
            .item_bytes = view->itemsize,
            .format = view->format == nullptr ? "" : view->format,
            .writable = view->readonly == 0,
            .contiguous = PyBuffer_IsContiguous(view.get(), 'C') != 0};
  loan.keeper = py::capsule(view.release(), [](void* pointer) {
    const std::unique_ptr<Py_buffer> ended(static_cast<Py_buffer*>(pointer));
    PyBuffer_Release(ended.get());
  });
  return loan;
}

bool IsRowMajor(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

// The capsule stays unused, so its own end returns the tensor.
Loan BorrowCapsule(const py::object& capsule) {
  const void* const managed = PyCapsule_GetPointer(capsule.ptr(), kUnusedCapsule);
  if (managed == nullptr) throw py::error_already_set();
  const DLTensor& tensor = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  return {.address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
          .shape = {tensor.shape, tensor.shape + tensor.ndim},
          .item_bytes = tensor.dtype.bits * tensor.dtype.lanes / 8,
          .type_code = tensor.dtype.code,
          .contiguous = IsRowMajor(tensor),
          .keeper = capsule};
}

}  // namespace

void DefineMemory(py::module_& module) {
  py::class_<Memory>(module, "Memory", py::buffer_protocol())
      .def(py::init(&NewMemory))
      .def("_capsule", &ToCapsule)
      .def_buffer([](const Memory& memory) {
        const py::ssize_t item_bytes = memory.type.bits / 8;
        const std::vector<py::ssize_t> shape(memory.shape.begin(), memory.shape.end());
        return py::buffer_info(memory.start.get(), item_bytes, memory.format, std::ssize(shape),
                               shape, py::detail::c_strides(shape, item_bytes));
      });

  py::class_<Loan>(module, "Loan")
      .def_readonly("address", &Loan::address)
      .def_readonly("shape", &Loan::shape)
      .def_readonly("item_bytes", &Loan::item_bytes)
      .def_readonly("format", &Loan::format)
      .def_readonly("type_code", &Loan::type_code)
      .def_readonly("writable", &Loan::writable)
      .def_readonly("contiguous", &Loan::contiguous);
  module.def("has_buffer",
             [](const py::object& tensor) { return PyObject_CheckBuffer(tensor.ptr()) != 0; });
  module.def("borrow_buffer", &BorrowBuffer);
  module.def("borrow_capsule", &BorrowCapsule);
}

}  // namespace npulink::python
