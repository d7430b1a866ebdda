#include "tests/support/verdict.h"

#include <atomic>
#include <iostream>

namespace npulink::test {
namespace {

std::atomic<bool> any_failure = false;
std::atomic<bool> any_skip = false;

}  // namespace

void MarkFailed() { any_failure = true; }

bool HasFailed() { return any_failure; }

void MarkSkipped(const std::string& reason) {
  std::cout << "SKIPPED: " << reason << '\n';
  any_skip = true;
}

bool WasSkipped() { return any_skip; }

}  // namespace npulink::test
