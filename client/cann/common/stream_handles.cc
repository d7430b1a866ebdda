#include "client/cann/common/stream_handles.h"

#include <memory>
#include <utility>

#include "client/cann/common/runtime.h"
#include "proto/base/status_macros.h"

namespace npulink::cann {

absl::StatusOr<Context> CurrentContext() {
  ASSIGN_OR_RETURN(const auto record, Runtime::Get().contexts.Current());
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
