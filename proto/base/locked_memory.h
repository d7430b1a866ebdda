// How much memory a process may pin, as RDMA must.

#ifndef NPULINK_PROTO_BASE_LOCKED_MEMORY_H_
#define NPULINK_PROTO_BASE_LOCKED_MEMORY_H_

#include <cstdint>
#include <optional>

namespace npulink::base {

// The limit is in bytes. Empty if there is none, or it does not bind this process.
std::optional<uint64_t> LockedMemoryLimit();

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_LOCKED_MEMORY_H_
