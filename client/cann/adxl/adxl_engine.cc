#include "adxl/adxl_engine.h"

#include "hixl/hixl.h"

namespace adxl {
namespace {

std::vector<hixl::TransferOpDesc> ForHixl(const std::vector<TransferOpDesc>& descriptors) {
  std::vector<hixl::TransferOpDesc> converted;
  converted.reserve(descriptors.size());
  for (const TransferOpDesc& each : descriptors)
    converted.push_back({each.local_addr, each.remote_addr, each.len});
  return converted;
}

}  // namespace

class __attribute__((visibility("hidden"))) AdxlEngine::AdxlEngineImpl : public hixl::Hixl {};

AdxlEngine::AdxlEngine() : impl_(std::make_unique<AdxlEngineImpl>()) {}

AdxlEngine::~AdxlEngine() = default;

Status AdxlEngine::Initialize(const AscendString& local_engine,
                              const std::map<AscendString, AscendString>& options) {
  return impl_->Initialize(local_engine, options);
}

void AdxlEngine::Finalize() { impl_->Finalize(); }

Status AdxlEngine::RegisterMem(const MemDesc& mem, MemType type, MemHandle& mem_handle) {
  return impl_->RegisterMem({mem.addr, mem.len}, static_cast<hixl::MemType>(type), mem_handle);
}

Status AdxlEngine::DeregisterMem(MemHandle mem_handle) { return impl_->DeregisterMem(mem_handle); }

Status AdxlEngine::Connect(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Connect(remote_engine, timeout_in_millis);
}

Status AdxlEngine::Disconnect(const AscendString& remote_engine, int32_t timeout_in_millis) {
  return impl_->Disconnect(remote_engine, timeout_in_millis);
}

Status AdxlEngine::TransferSync(const AscendString& remote_engine, TransferOp operation,
                                const std::vector<TransferOpDesc>& op_descs,
                                int32_t timeout_in_millis) {
  return impl_->TransferSync(remote_engine, static_cast<hixl::TransferOp>(operation),
                             ForHixl(op_descs), timeout_in_millis);
}

Status AdxlEngine::TransferAsync(const AscendString& remote_engine, TransferOp operation,
                                 const std::vector<TransferOpDesc>& op_descs,
                                 const TransferArgs& /*optional_args*/, TransferReq& req) {
  return impl_->TransferAsync(remote_engine, static_cast<hixl::TransferOp>(operation),
                              ForHixl(op_descs), {}, req);
}

Status AdxlEngine::GetTransferStatus(const TransferReq& req, TransferStatus& status) {
  hixl::TransferStatus progress{};
  const Status code = impl_->GetTransferStatus(req, progress);
  status = static_cast<TransferStatus>(progress);
  return code;
}

Status AdxlEngine::SendNotify(const AscendString& remote_engine, const NotifyDesc& notify,
                              int32_t timeout_in_millis) {
  return impl_->SendNotify(remote_engine, {notify.name, notify.notify_msg}, timeout_in_millis);
}

Status AdxlEngine::GetNotifies(std::vector<NotifyDesc>& notifies) {
  std::vector<hixl::NotifyDesc> taken;
  const Status code = impl_->GetNotifies(taken);
  for (const hixl::NotifyDesc& each : taken) notifies.push_back({each.name, each.notify_msg});
  return code;
}

Status AdxlEngine::GetCapability(FeatureType feature_type, int32_t& value) {
  return hixl::Hixl::GetCapability(static_cast<hixl::FeatureType>(feature_type), value);
}

}  // namespace adxl
