// What the support code and the test program's main() tell each other about the running test.

#ifndef NPULINK_TESTS_SUPPORT_VERDICT_H_
#define NPULINK_TESTS_SUPPORT_VERDICT_H_

#include <string>

namespace npulink::test {

// Makes the program fail. For destructors and other threads, where Catch2 cannot be used.
void MarkFailed();
bool HasFailed();

// Prints the reason, and makes ctest count the test as skipped unless it also fails.
void MarkSkipped(const std::string& reason);
bool WasSkipped();

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_VERDICT_H_
