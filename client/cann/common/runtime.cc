#include "client/cann/common/runtime.h"

namespace npulink::cann {

Runtime& Runtime::Get() {
  static auto* const runtime = new Runtime;
  return *runtime;
}

bool Runtime::RemoveStream(void* handle) {
  const auto record = streams.Find(handle);
  if (record == nullptr) return false;
  // The listeners may still use the handle.
  if (record->owned_by_program) listeners.TellStreamState(handle, ACL_RT_STREAM_STATE_DESTROY_PRE);
  reports.Unsubscribe(record->stream.id(), std::nullopt);
  return streams.Remove(handle) != nullptr;
}

}  // namespace npulink::cann
