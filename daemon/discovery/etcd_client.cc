#include "daemon/discovery/etcd_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/support/sync_stream.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "daemon/discovery/etcd.grpc.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

namespace etcd = etcdserverpb;

constexpr int kKeysPerPage = 2048;

absl::Status FromEtcd(const grpc::Status& status) {
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return absl::DeadlineExceededError(
        absl::StrCat("no answer within ", EtcdClient::kPatience.count(), " s"));
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// A member that is cut off from the others then fails the call, and does not serve old news.
void RequireLeader(grpc::ClientContext& context) { context.AddMetadata("hasleader", "true"); }

EtcdEntry EntryOf(const etcd::KeyValue& pair) {
  return {pair.key(), pair.value(), pair.lease(), pair.create_revision(), pair.mod_revision()};
}

class GrpcEtcdClient final : public EtcdClient {
 public:
  GrpcEtcdClient(std::shared_ptr<grpc::Channel> channel, std::string prefix)
      : channel_(std::move(channel)), first_key_(std::move(prefix)), end_key_(first_key_) {
    ++end_key_.back();
  }

  ~GrpcEtcdClient() override {
    watch_context_.TryCancel();
    if (watcher_.joinable()) watcher_.join();
  }

  absl::StatusOr<Snapshot> List() override {
    Snapshot snapshot;
    etcd::RangeRequest request;
    request.set_key(first_key_);
    request.set_range_end(end_key_);
    request.set_limit(kKeysPerPage);
    while (true) {
      etcd::RangeResponse page;
      RETURN_IF_ERROR(Call(&etcd::KV::Stub::Range, request, page));
      if (snapshot.revision == 0) snapshot.revision = page.header().revision();
      for (const etcd::KeyValue& pair : page.kvs()) snapshot.entries.push_back(EntryOf(pair));
      if (!page.more() || page.kvs().empty()) return snapshot;
      request.set_key(snapshot.entries.back().key + '\0');
      request.set_revision(snapshot.revision);
    }
  }

  void Watch(int64_t after_revision, OnChanges on_changes) override {
    watcher_ = std::thread([this, after_revision, report = std::move(on_changes)]() mutable {
      pthread_setname_np(pthread_self(), "etcd-watch");
      report(Follow(after_revision, report));
    });
  }

  absl::StatusOr<int64_t> Grant(std::chrono::seconds time) override {
    etcd::LeaseGrantRequest request;
    request.set_ttl(time.count());
    etcd::LeaseResponse response;
    RETURN_IF_ERROR(Call(&etcd::Lease::Stub::LeaseGrant, request, response));
    return response.id();
  }

  absl::StatusOr<bool> Renew(int64_t lease) override {
    ASSIGN_OR_RETURN(const int64_t seconds_left,
                     CallForLease(&etcd::Lease::Stub::LeaseKeepAlive, lease));
    return seconds_left > 0;
  }

  absl::Status Revoke(int64_t lease) override {
    return CallForLease(&etcd::Lease::Stub::LeaseRevoke, lease).status();
  }

  absl::Status WriteIf(const std::string& guard, int64_t modified, const Writes& writes,
                       int64_t lease) override {
    etcd::TxnRequest request;
    etcd::TxnRequest::Compare& compare = *request.add_compare();
    compare.set_target(etcd::TxnRequest::Compare::MOD);
    compare.set_key(guard);
    compare.set_mod_revision(modified);
    for (const auto& [key, value] : writes) {
      if (!value) {
        request.add_success()->mutable_remove()->set_key(key);
        continue;
      }
      etcd::TxnRequest::Put& put = *request.add_success()->mutable_put();
      put.set_key(key);
      put.set_value(*value);
      put.set_lease(lease);
    }
    etcd::TxnResponse response;
    return Call(&etcd::KV::Stub::Txn, request, response);
  }

 private:
  template <typename Stub, typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  template <typename Stub, typename Request, typename Response>
  absl::Status Call(Method<Stub, Request, Response> method, const Request& request,
                    Response& response) {
    grpc::ClientContext context;
    RequireLeader(context);
    context.set_deadline(std::chrono::system_clock::now() + kPatience);
    return FromEtcd((Stub(channel_).*method)(&context, request, &response));
  }

  absl::StatusOr<int64_t> CallForLease(
      Method<etcd::Lease::Stub, etcd::LeaseRequest, etcd::LeaseResponse> method, int64_t lease) {
    etcd::LeaseRequest request;
    request.set_id(lease);
    etcd::LeaseResponse response;
    RETURN_IF_ERROR(Call(method, request, response));
    return response.ttl();
  }

  // Returns why the watch has ended.
  absl::Status Follow(int64_t after_revision, OnChanges& report) {
    RequireLeader(watch_context_);
    const auto stream = etcd::Watch::Stub(channel_).Watch(&watch_context_);
    etcd::WatchRequest request;
    request.mutable_create()->set_key(first_key_);
    request.mutable_create()->set_range_end(end_key_);
    request.mutable_create()->set_start_revision(after_revision + 1);
    stream->Write(request);

    etcd::WatchResponse response;
    while (stream->Read(&response) && !response.canceled()) {
      std::vector<EtcdEntry> entries;
      for (const etcd::WatchResponse::Event& event : response.events()) {
        EtcdEntry& entry = entries.emplace_back(EntryOf(event.kv()));
        if (event.type() == etcd::WatchResponse::Event::DELETE) entry.value.reset();
      }
      if (!entries.empty()) report(std::move(entries));
    }
    if (response.canceled()) watch_context_.TryCancel();
    std::string cause = stream->Finish().error_message();
    if (response.canceled()) cause = response.cancel_reason();
    if (response.compact_revision() != 0) cause = "its next revision was compacted";
    return absl::UnavailableError(absl::StrCat("the watch has ended: ", cause));
  }

  const std::shared_ptr<grpc::Channel> channel_;
  const std::string first_key_;
  std::string end_key_;
  grpc::ClientContext watch_context_;
  std::thread watcher_;
};

}  // namespace

std::unique_ptr<EtcdClient> EtcdClient::Create(const std::string& target,
                                               const std::optional<Secrets>& tls,
                                               std::string prefix) {
  grpc::ChannelArguments arguments;
  // etcd limits each value. A limit here would let a few large records hide all the others.
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const std::shared_ptr<grpc::ChannelCredentials> credentials =
      tls ? grpc::SslCredentials({tls->ca, tls->key, tls->certificate})
          : grpc::InsecureChannelCredentials();
  return std::make_unique<GrpcEtcdClient>(grpc::CreateCustomChannel(target, credentials, arguments),
                                          std::move(prefix));
}

}  // namespace npulink::daemon
