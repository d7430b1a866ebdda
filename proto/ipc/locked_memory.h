// How much memory a process may pin, as RDMA must.

#ifndef NPULINK_PROTO_IPC_LOCKED_MEMORY_H_
#define NPULINK_PROTO_IPC_LOCKED_MEMORY_H_

#include <cstdint>
#include <optional>

namespace npulink::ipc {

// In bytes. Empty if there is none, or it does not bind this process.
std::optional<uint64_t> LockedMemoryLimit();

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_LOCKED_MEMORY_H_
