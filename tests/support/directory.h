// A memory directory that registers at once, so that a test knows which way its bytes go.

#ifndef NPULINK_TESTS_SUPPORT_DIRECTORY_H_
#define NPULINK_TESTS_SUPPORT_DIRECTORY_H_

#include "driver/memory_directory.h"

namespace npulink::test {

struct EagerDirectory : driver::MemoryDirectory {
  EagerDirectory()
      : MemoryDirectory([](absl::AnyInvocable<void()> pin) { pin(); }, [](const absl::Status&) {}) {
  }
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_DIRECTORY_H_
