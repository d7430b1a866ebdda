#include "client/cann/common/last_error.h"

#include <array>

#include "absl/strings/str_format.h"

namespace npulink::cann {
namespace {

// Plain arrays, because destructors of static objects may fail after a thread's own have run.
using Text = std::array<char, 2048>;
thread_local Text pending;
thread_local Text taken;
thread_local int runtime_code = 0;

}  // namespace

void SetLastError(absl::string_view call, absl::string_view cause) {
  absl::SNPrintF(pending.data(), pending.size(), "%s: %s", call, cause);
}

const char* TakeLastError() {
  if (pending[0] == '\0') return nullptr;
  taken = pending;
  pending[0] = '\0';
  return taken.data();
}

int& LastRuntimeCode() { return runtime_code; }

}  // namespace npulink::cann
