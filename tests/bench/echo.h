// A gRPC server that does nothing but send each request back: the yardstick for control calls.

#ifndef NPULINK_TESTS_BENCH_ECHO_H_
#define NPULINK_TESTS_BENCH_ECHO_H_

#include <memory>
#include <string>

#include "client/core/control/control.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace npulink::bench {

// A process of its own on a Unix socket, as the daemon is.
class Echo {
 public:
  Echo();

  // The seconds that one call takes with a list of that many handles. Throws on failure.
  double RoundTrip(int handles) const;
  // The median of many empty ones.
  double EmptyRoundTrip() const;

 private:
  test::TempDir folder_;
  test::Process server_;
  std::unique_ptr<internal::Control> client_;
};

}  // namespace npulink::bench

#endif  // NPULINK_TESTS_BENCH_ECHO_H_
