// The C++ class: turns the vendor's arguments into the engine's, and its errors into vendor codes.

#include "hixl/hixl.h"

#include <chrono>
#include <functional>
#include <string>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/cann/common/engine_slot.h"
#include "client/cann/common/last_error.h"
#include "client/cann/common/option_text.h"
#include "client/cann/hixl/engine.h"
#include "proto/base/status_macros.h"

namespace hixl {
namespace {

using npulink::cann::SetLastError;
using npulink::cann::View;
using npulink::hixl::Engine;
using npulink::hixl::Requests;
using std::chrono::milliseconds;

Status CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return SUCCESS;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return PARAM_INVALID;
    case absl::StatusCode::kDeadlineExceeded:
      return TIMEOUT;
    case absl::StatusCode::kFailedPrecondition:
      return NOT_CONNECTED;
    case absl::StatusCode::kAlreadyExists:
      return ALREADY_CONNECTED;
    case absl::StatusCode::kResourceExhausted:
      return RESOURCE_EXHAUSTED;
    default:
      return FAILED;
  }
}

Status Report(const char* call, const absl::Status& status) {
  if (!status.ok()) SetLastError(call, status.message());
  return CodeOf(status);
}

// The query succeeds even if the transfer has failed, and leaves the cause as the error text.
TransferStatus StatusOf(const Requests::Report& report) {
  if (!report.result) return TransferStatus::WAITING;
  if (report.result->ok()) return TransferStatus::COMPLETED;
  SetLastError("TransferAsync", report.result->message());
  return TransferStatus::FAILED;
}

}  // namespace

class __attribute__((visibility("hidden"))) Hixl::Impl : public npulink::cann::EngineSlot<Engine> {
 public:
  Status Call(const char* call, absl::FunctionRef<absl::Status(Engine&)> body) {
    const absl::StatusOr<std::shared_ptr<Engine>> engine = Acquire();
    return Report(call, engine.ok() ? body(**engine) : engine.status());
  }

  // For a call with a peer and a time-out.
  template <typename Body>
  Status Call(const char* call, const AscendString& remote, int32_t timeout_ms, Body body) {
    return Call(call, [&](Engine& engine) -> absl::Status {
      if (timeout_ms <= 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("timeout_in_millis is ", timeout_ms, "; it must be positive"));
      }
      return std::invoke(body, engine, std::string(View(remote)), milliseconds(timeout_ms));
    });
  }
};

Hixl::Hixl() : impl_(std::make_unique<Impl>()) {}

Hixl::~Hixl() {
  if (impl_->inherited()) std::ignore = impl_.release();
}

Status Hixl::Initialize(const AscendString& local_engine,
                        const std::map<AscendString, AscendString>& options) {
  const auto settings = npulink::hixl::ParseSettings(View(local_engine), options);
  if (!settings.ok()) return Report(__func__, settings.status());
  const Status code = Report(
      __func__, impl_->Fill(Impl::IfFull::kReplace, [&] { return Engine::Open(*settings); }));
  // The codes about connections do not fit, say, a name that is taken.
  return code == SUCCESS || code == PARAM_INVALID ? code : FAILED;
}

void Hixl::Finalize() { impl_->Clear(); }

Status Hixl::RegisterMem(const MemDesc& mem, MemType type, MemHandle& mem_handle) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(mem_handle, engine.regions().Register({mem.addr, mem.len}, type));
    return absl::OkStatus();
  });
}

Status Hixl::DeregisterMem(MemHandle mem_handle) {
  return impl_->Call(__func__, [&](Engine& engine) {
    if (mem_handle == nullptr) return absl::InvalidArgumentError("the handle is null");
    return engine.regions().Deregister(mem_handle);
  });
}

Status Hixl::Connect(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis, &Engine::Connect);
}

Status Hixl::Disconnect(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis, &Engine::Disconnect);
}

Status Hixl::ConnectAsync(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis, &Engine::QueueConnect);
}

Status Hixl::DisconnectAsync(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis, &Engine::QueueDisconnect);
}

Status Hixl::GetAsyncConnectStatus(const AscendString& remote_engine, AsyncConnectStatus& status) {
  return impl_->Call(__func__, [&](Engine& engine) {
    status = engine.pool().PhaseOf(std::string(View(remote_engine)));
    return absl::OkStatus();
  });
}

Status Hixl::GetAsyncConnectStatus(std::map<AscendString, AsyncConnectStatus>& statuses) {
  return impl_->Call(__func__, [&](Engine& engine) {
    statuses = engine.pool().Phases();
    return absl::OkStatus();
  });
}

Status Hixl::TransferSync(const AscendString& remote_engine, TransferOp operation,
                          const std::vector<TransferOpDesc>& op_descs, int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis,
                     [&](Engine& engine, const std::string& remote, milliseconds timeout) {
                       return engine.Transfer(remote, operation, op_descs, timeout);
                     });
}

Status Hixl::TransferAsync(const AscendString& remote_engine, TransferOp operation,
                           const std::vector<TransferOpDesc>& op_descs,
                           const TransferArgs& optional_args, TransferReq& req) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(req, engine.StartTransfer(std::string(View(remote_engine)), operation,
                                               op_descs, optional_args.user_data));
    return absl::OkStatus();
  });
}

Status Hixl::GetTransferStatus(const TransferReq& req, TransferStatus& status) {
  status = TransferStatus::FAILED;
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    if (req == nullptr) return absl::UnknownError("the request is null");
    ASSIGN_OR_RETURN(const Requests::Report report, engine.requests().Poll(req));
    status = StatusOf(report);
    return absl::OkStatus();
  });
}

Status Hixl::GetTransferStatus(const GetTransferStatusArgs& args,
                               std::vector<TransferResult>& results) {
  return impl_->Call(__func__, [&](Engine& engine) {
    results.clear();
    for (const Requests::Report& report : engine.requests().PollAll(args)) {
      results.push_back({report.handle, report.user_data, StatusOf(report)});
    }
    return absl::OkStatus();
  });
}

Status Hixl::SendNotify(const AscendString& remote_engine, const NotifyDesc& notify,
                        int32_t timeout_in_millis) {
  return impl_->Call(__func__, remote_engine, timeout_in_millis,
                     [&](Engine& engine, const std::string& remote, milliseconds timeout) {
                       return engine.SendNotify(remote, notify, timeout);
                     });
}

Status Hixl::GetNotifies(std::vector<NotifyDesc>& notifies) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(notifies, engine.TakeNotifies());
    return absl::OkStatus();
  });
}

Status Hixl::GetCapability(FeatureType feature_type, int32_t& value) {
  if (feature_type < 0) {
    return Report(__func__, absl::InvalidArgumentError(
                                absl::StrCat("feature type ", feature_type, " is negative")));
  }
  const bool known = feature_type == AUTO_CONNECT || feature_type == CLIENT_SERVER_COMM;
  value = known ? FEATURE_SUPPORTED : FEATURE_NOT_SUPPORTED;
  return SUCCESS;
}

}  // namespace hixl
