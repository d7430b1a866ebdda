// The classes of npulink._core that lend memory to other libraries, and borrow theirs.

#ifndef NPULINK_CLIENT_PYTHON_BINDING_NATIVE_MEMORY_H_
#define NPULINK_CLIENT_PYTHON_BINDING_NATIVE_MEMORY_H_

#include "client/python/binding/object.h"

namespace npulink::python {

void DefineMemory(const Object& module);

}  // namespace npulink::python

#endif  // NPULINK_CLIENT_PYTHON_BINDING_NATIVE_MEMORY_H_
