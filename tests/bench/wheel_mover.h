// The rivals that come as Python packages. wheel_party.py has their settings.

#ifndef NPULINK_TESTS_BENCH_WHEEL_MOVER_H_
#define NPULINK_TESTS_BENCH_WHEEL_MOVER_H_

#include <array>

#include "client/cli/harness/contender.h"

namespace npulink::harness {

// They need $RIVALS_PYTHON, an interpreter that has the packages.
extern const std::array<Contender, 4> kWheelRivals;

}  // namespace npulink::harness

#endif  // NPULINK_TESTS_BENCH_WHEEL_MOVER_H_
