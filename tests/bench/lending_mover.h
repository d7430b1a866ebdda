// The limit over tcp: bare sockets that lend their pages, each with a thread at either end.

#ifndef NPULINK_TESTS_BENCH_LENDING_MOVER_H_
#define NPULINK_TESTS_BENCH_LENDING_MOVER_H_

#include "client/cli/harness/contender.h"

namespace npulink::harness {

extern const Contender kOneLendingSocket;
extern const Contender kTwoLendingSockets;

}  // namespace npulink::harness

#endif  // NPULINK_TESTS_BENCH_LENDING_MOVER_H_
