#include "client/python/binding/native_memory.h"

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/python/binding/buffer_protocol.h"
#include "client/python/binding/native_call.h"
#include "npulink/session.h"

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
  // These are in bytes.
  std::vector<int64_t> strides;
};

std::unique_ptr<Memory> NewMemory(const Session& session, size_t bytes, std::vector<int64_t> shape,
                                  std::string format, uint8_t type_code, uint8_t bits) {
  void* const start = OrRaise(Unlocked([&] { return session.Allocate(kHostMemory, bytes); }));
  // DLPack lets a view end on any thread, and after the interpreter.
  const auto release = [session](void* address) {
    bool freed = false;
    const auto free = [&] {
      session.Free(address).IgnoreError();
      freed = true;
    };
    if (Py_IsInitialized() != 0) WithLock([&] { WithoutLock(free); });
    if (!freed) free();
  };
  std::vector<int64_t> strides(shape.size(), bits / 8);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return std::make_unique<Memory>(Memory{{start, release},
                                         std::move(shape),
                                         std::move(format),
                                         {type_code, bits, 1},
                                         std::move(strides)});
}

int GetBuffer(PyObject* self, Py_buffer* view, int flags) try {
  view->obj = nullptr;
  Memory& memory = Class<Memory>::From(self);
  const auto wants = [flags](int part) { return (flags & part) == part; };
  if (wants(kBufferColumnMajor) && memory.shape.size() > 1)
    Raise(PyExc_BufferError, "the tensor is in row-major order");
  *view = {.buf = memory.start.get(),
           .obj = Py_NewRef(self),
           .len = memory.shape[0] * memory.strides[0],
           .itemsize = memory.strides.back(),
           .ndim = wants(kBufferShape) ? static_cast<int>(memory.shape.size()) : 1,
           .format = wants(kBufferFormat) ? memory.format.data() : nullptr,
           .shape = wants(kBufferShape) ? memory.shape.data() : nullptr,
           .strides = wants(kBufferStrides) ? memory.strides.data() : nullptr};
  return 0;
} catch (const Raised&) {
  return -1;
}

Object ToCapsule(const Memory& memory) {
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
  return Object::Take(PyCapsule_New(&exported->managed, kUnusedCapsule, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kUnusedCapsule) == 0) return;
    auto* const unused =
        static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnusedCapsule));
    unused->deleter(unused);
  }));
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
  // These are in bytes. There are none if the tensor is dense in row-major order.
  std::vector<int64_t> strides;
  Object keeper;
};

Loan BorrowBuffer(const Object& tensor) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(tensor.get(), view.get(), kBufferStrides | kBufferFormat) != 0) {
    // NumPy has no format for the types that other packages add to it, such as bfloat16.
    PyErr_Clear();
    if (PyObject_GetBuffer(tensor.get(), view.get(), kBufferStrides) != 0) {
      throw Raised();
    }
  }
  Loan loan{
      .address = reinterpret_cast<uintptr_t>(view->buf),
      .shape = {view->shape, view->shape + view->ndim},
      .item_bytes = view->itemsize,
      .format = view->format == nullptr ? "" : view->format,
      .writable = view->readonly == 0,
      .strides = {view->strides, view->strides + (view->strides != nullptr ? view->ndim : 0)}};
  loan.keeper = Object::Take(PyCapsule_New(view.release(), nullptr, [](PyObject* capsule) {
    const std::unique_ptr<Py_buffer> ended(
        static_cast<Py_buffer*>(PyCapsule_GetPointer(capsule, nullptr)));
    PyBuffer_Release(ended.get());
  }));
  return loan;
}

std::vector<int64_t> StridesOf(const DLTensor& tensor, int64_t item_bytes) {
  std::vector<int64_t> strides;
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis)
    strides.push_back(tensor.strides[axis] * item_bytes);
  return strides;
}

// The capsule stays unused, so its own end returns the tensor.
Loan BorrowCapsule(const Object& capsule) {
  const void* const managed = PyCapsule_GetPointer(capsule.get(), kUnusedCapsule);
  if (managed == nullptr) throw Raised();
  const DLTensor& tensor = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  const int64_t item_bytes = tensor.dtype.bits * tensor.dtype.lanes / 8;
  return {.address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
          .shape = {tensor.shape, tensor.shape + tensor.ndim},
          .item_bytes = item_bytes,
          .type_code = tensor.dtype.code,
          .strides = StridesOf(tensor, item_bytes),
          .keeper = capsule};
}

}  // namespace

template <>
struct Convert<Loan> {
  static Object To(const Loan& loan) {
    return Object::Import("npulink._tensors")
        .Attribute("Loan")(loan.address, loan.shape, loan.item_bytes, loan.format, loan.type_code,
                           loan.writable, loan.strides, loan.keeper);
  }
};

void DefineMemory(const Object& module) {
  StopCallbacksAtExit();
  Class<Memory>(module, "Memory", {{kGetBufferSlot, reinterpret_cast<void*>(GetBuffer)}})
      .Constructor(&NewMemory)
      .Method("_capsule", &ToCapsule);
  Define(module, "has_buffer",
         [](const Object& tensor) { return PyObject_CheckBuffer(tensor.get()) != 0; });
  Define(module, "borrow_buffer", &BorrowBuffer);
  Define(module, "borrow_capsule", &BorrowCapsule);
}

}  // namespace npulink::python
