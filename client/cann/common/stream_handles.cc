#include "client/cann/common/stream_handles.h"

#include <memory>
#include <utility>

#include "client/cann/common/current_device.h"
#include "client/cann/common/runtime.h"
#include "proto/base/status_macros.h"

namespace npulink::cann {

absl::StatusOr<Context> CurrentContext() {
  Contexts& contexts = Runtime::Get().contexts;
  // Beside the vendor's ACL, it is that which knows the thread's device.
  ASSIGN_OR_RETURN(const int device, CurrentDevice());
  if (const auto own = contexts.Current(); !own.ok() || (*own)->device() != device)
    contexts.Select(device);
  ASSIGN_OR_RETURN(const auto record, contexts.Current());
  ASSIGN_OR_RETURN(ContextRecord::Opened opened, record->Open());
  return std::move(opened.context);
}

void* PublishStream(Stream stream) {
  return Runtime::Get().streams.Add(
      std::make_shared<StreamRecord>(std::move(stream), /*owned=*/false, 0));
}

void WithdrawStream(void* handle) {
  if (Session::Default().ok()) Runtime::Get().RemoveStream(handle);
}

}  // namespace npulink::cann
