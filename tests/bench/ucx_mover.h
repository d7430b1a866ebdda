#ifndef NPULINK_TESTS_BENCH_UCX_MOVER_H_
#define NPULINK_TESTS_BENCH_UCX_MOVER_H_

// UCX as a contender: one get or put for each piece, with 256 in flight.

#include "client/cli/harness/contender.h"

namespace npulink::harness {

// For device memory both use memory that UCX allocates, which its shm transports can map.
extern const Contender kUcx;
// With large tcp segments; and on shm with the newer protocols, which can use cross-memory attach.
extern const Contender kTunedUcx;

}  // namespace npulink::harness

#endif  // NPULINK_TESTS_BENCH_UCX_MOVER_H_
