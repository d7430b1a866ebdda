// The module npulink._core. npulink/_core.pyi has its types, and the package checks its arguments.
// No thread of the library ever runs Python code.

#include <sys/eventfd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/core/api/private.h"
#include "client/python/binding/native_call.h"
#include "client/python/binding/native_memory.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"
#include "proto/base/unique_fd.h"

namespace npulink::python {
namespace {

using std::chrono::milliseconds;
using Numbers = std::vector<uint64_t>;
// A peer's cluster id, and its link or else 0 for any.
using PeerIds = std::pair<uint64_t, uint64_t>;

// Tells an event loop which operations have ended, through a descriptor.
class CompletionQueue {
 public:
  CompletionQueue() : bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell_.valid()) OrRaise(absl::ErrnoToStatus(errno, "cannot make an eventfd"));
  }

  int fd() const { return bell_.get(); }

  void Post(uint64_t token) {
    const base::Lock lock(mutex_);
    tokens_.push_back(token);
    eventfd_write(fd(), 1);
  }

  Numbers Take() {
    const base::Lock lock(mutex_);
    eventfd_t rings = 0;
    eventfd_read(fd(), &rings);
    return std::exchange(tokens_, {});
  }

 private:
  const base::UniqueFd bell_;
  base::Mutex mutex_;
  Numbers tokens_ ABSL_GUARDED_BY(mutex_);
};

// An endpoint that one thread may close while others are in its calls. The interpreter lock guards
// the pointer.
class ClosableEndpoint {
 public:
  ClosableEndpoint(const Session& session, int device, uint64_t cluster_id, const std::string& name)
      : endpoint_(OrRaise(Unlocked([&] {
          return Endpoint::Open(session, {device, cluster_id, name});
        }))) {}

  template <typename Body>
  auto Call(Body body) const {
    if (!endpoint_) OrRaise(absl::FailedPreconditionError("the endpoint is closed"));
    std::shared_ptr<Endpoint> held = endpoint_;
    return OrRaise(Unlocked([&] { return body(*std::exchange(held, nullptr)); }));
  }

  // A call that raises must leave nothing running, and Ctrl-C may come while it waits for room.
  template <typename Body>
  auto Start(Body body) const {
    auto operation = Call(body);
    if (PyErr_CheckSignals() == 0) return operation;
    WithoutLock([&] { operation.Cancel().IgnoreError(); });
    throw Raised();
  }

  // The endpoint is dropped only once it is fenced, so every caller until then waits for that.
  void Close() {
    if (!endpoint_) return;
    Call([](Endpoint& endpoint) { return endpoint.Close(); });
    std::shared_ptr<Endpoint> held = std::exchange(endpoint_, nullptr);
    WithoutLock([&] { held.reset(); });
  }

  void Unregister(uint64_t id) const {
    if (endpoint_) Call([&](Endpoint& endpoint) { return endpoint.UnregisterCache(id); });
  }

 private:
  std::shared_ptr<Endpoint> endpoint_;
};

KvLayout ToLayout(const Object& fields) {
  return {.layers = fields["layers"].As<uint32_t>(),
          .tensors_per_layer = fields["tensors_per_layer"].As<uint32_t>(),
          .kv_heads = fields["kv_heads"].As<uint32_t>(),
          .head_size = fields["head_size"].As<uint32_t>(),
          .element_type = fields["element_type"].As<std::string>(),
          .element_bytes = fields["element_bytes"].As<uint32_t>(),
          .block_tokens = fields["block_tokens"].As<uint32_t>(),
          .heads_first = fields["heads_first"].As<bool>(),
          .tp_size = fields["tp_size"].As<uint32_t>(),
          .tp_rank = fields["tp_rank"].As<uint32_t>(),
          .pp_size = fields["pp_size"].As<uint32_t>(),
          .pp_rank = fields["pp_rank"].As<uint32_t>(),
          .first_layer = fields["first_layer"].As<uint32_t>(),
          .packing = fields["packing"].As<std::string>()};
}

// Each has a cache's id, the fields of its layout, its blocks and its skipped blocks.
using CacheEntries = std::vector<std::tuple<uint64_t, Object, Numbers, uint64_t>>;

std::vector<KvCache> ToCaches(CacheEntries&& entries) {
  std::vector<KvCache> caches;
  caches.reserve(entries.size());
  for (auto& [id, fields, blocks, skipped] : entries) {
    caches.push_back({id, ToLayout(fields), std::move(blocks), skipped});
  }
  return caches;
}

using SharedQueue = std::shared_ptr<CompletionQueue>;

void DefineOperations(const Object& module) {
  Class<SharedQueue>(module, "CompletionQueue")
      .Constructor(
          [] { return std::make_unique<SharedQueue>(std::make_shared<CompletionQueue>()); })
      .Method("fileno", [](const SharedQueue& self) { return self->fd(); })
      .Method("take", [](const SharedQueue& self) { return self->Take(); });

  Class<Operation> type(module, "Operation");
  type.Method("ends_within", [](const Operation& self, uint32_t patience_ms) {
    OrRaise(extension::CheckNotForked());
    const auto await = [&] { return self.Await(milliseconds(patience_ms)).has_value(); };
    return patience_ms == 0 ? await() : Unlocked(await);
  });
  type.Method("error", [](const Operation& self) {
    OrRaise(extension::CheckNotForked());
    return ErrorFor(self.Await({}).value_or(absl::OkStatus()));
  });
  type.Method("cancel",
              [](const Operation& self) { WithoutLock([&] { self.Cancel().IgnoreError(); }); });
  type.Method("request_cancel",
              [](const Operation& self) { WithoutLock([&] { self.RequestCancel(); }); });
  type.Method("post_end", [](const Operation& self, const SharedQueue& queue, uint64_t token) {
    self.OnEnd([queue, token](const absl::Status&) { queue->Post(token); });
  });
  type.Method("payload", [](const Operation& self) { return Object::Bytes(self.payload()); });
  type.Method("extend", [](const Operation& self, const std::vector<Numbers>& blocks,
                           std::optional<uint32_t> layers) {
    OrRaise(Unlocked([&] { return Offer(self).Extend(blocks, layers); }));
  });
  type.Method("finish", [](const Operation& self, const std::string& payload) {
    OrRaise(Unlocked([&] { return Offer(self).Finish(payload); }));
  });
  type.Method("renew", [](const Operation& self, uint32_t lease_ms) {
    OrRaise(Unlocked([&] { return Offer(self).Renew(milliseconds(lease_ms)); }));
  });
  type.Method("set_ready", [](const Operation& self, uint32_t layers) {
    OrRaise(Unlocked([&] { return Offer(self).SetReady(layers); }));
  });
}

void Register(const ClosableEndpoint& self, uint64_t id, const Numbers& addresses, uint64_t blocks,
              uint64_t block_bytes, uint64_t block_stride, bool remote_accessible,
              const std::optional<Object>& fields) {
  CacheLayout layout{.blocks = blocks,
                     .block_bytes = block_bytes,
                     .remote_accessible = remote_accessible,
                     .block_stride = block_stride};
  if (fields) layout.contents = ToLayout(*fields);
  for (const uint64_t address : addresses) {
    layout.tensors.push_back(reinterpret_cast<void*>(address));
  }
  self.Call([&](Endpoint& endpoint) { return endpoint.RegisterCache(id, layout); });
}

// Without a name, it links to the cluster id.
PeerIds Link(const ClosableEndpoint& self, uint64_t cluster_id, const std::string& name,
             uint32_t timeout_ms) {
  const LinkTarget target{cluster_id, name};
  return self.Call([&](Endpoint& endpoint) -> absl::StatusOr<PeerIds> {
    const LinkResult result = endpoint.LinkAll({&target, 1}, milliseconds(timeout_ms)).front();
    if (!result.status.ok() && !absl::IsAlreadyExists(result.status)) return result.status;
    return PeerIds(result.cluster_id, static_cast<uint64_t>(result.link));
  });
}

void Unlink(const ClosableEndpoint& self, PeerIds peer, const std::string& name, bool force,
            uint32_t timeout_ms) {
  const LinkTarget target{peer.first, name, ChannelId{peer.second}};
  const UnlinkMode mode = force ? UnlinkMode::kForce : UnlinkMode::kBothEnds;
  self.Call([&](Endpoint& endpoint) -> absl::Status {
    return endpoint.Unlink({&target, 1}, mode, milliseconds(timeout_ms)).front();
  });
}

Target TargetOf(PeerIds peer) {
  return peer.second != 0 ? Target(ChannelId{peer.second}) : peer.first;
}

Operation StartTransfer(const ClosableEndpoint& self, bool push, PeerIds peer,
                        uint64_t source_cache, const Numbers& source_blocks,
                        uint64_t destination_cache, const Numbers& destination_blocks,
                        uint32_t first_tensor, uint32_t tensor_count, bool all_tensors,
                        uint64_t block_bytes, uint32_t timeout_ms, bool checksum) {
  const Blocks source{.cache = source_cache,
                      .first_tensor = first_tensor,
                      .tensor_count = tensor_count,
                      .indices = source_blocks,
                      .length = block_bytes,
                      .all_tensors = all_tensors,
                      .whole_blocks = true};
  Blocks destination = source;
  destination.cache = destination_cache;
  destination.indices = destination_blocks;
  const Selection from = absl::MakeConstSpan(&source, 1);
  const Selection to = absl::MakeConstSpan(&destination, 1);
  const StartOptions options{milliseconds(timeout_ms), checksum};
  const Target target = TargetOf(peer);
  return self.Start([&](Endpoint& endpoint) {
    return push ? endpoint.StartPush(target, from, to, options)
                : endpoint.StartPull(target, from, to, options);
  });
}

Operation StartOffer(const ClosableEndpoint& self, std::string key, CacheEntries caches,
                     uint32_t lease_ms, std::optional<uint32_t> ready_layers, uint32_t claimants,
                     bool growing, std::string payload) {
  const OfferOptions options{.key = std::move(key),
                             .caches = ToCaches(std::move(caches)),
                             .lease = milliseconds(lease_ms),
                             .ready_layers = ready_layers,
                             .claimants = claimants,
                             .growing = growing,
                             .payload = std::move(payload)};
  return self.Start([&](Endpoint& endpoint) { return endpoint.StartOffer(options); });
}

Operation StartClaim(const ClosableEndpoint& self, std::string key,
                     const std::vector<PeerIds>& sources, uint32_t source_stages,
                     CacheEntries caches, uint32_t timeout_ms, bool checksum, bool keep_offer,
                     bool partial, int32_t priority) {
  ClaimOptions options{.key = std::move(key),
                       .caches = ToCaches(std::move(caches)),
                       .timeout = milliseconds(timeout_ms),
                       .checksum = checksum,
                       .keep_offer = keep_offer,
                       .partial = partial,
                       .source_stages = source_stages,
                       .priority = priority};
  for (const auto& [cluster_id, link] : sources) {
    options.sources.push_back(cluster_id);
    options.links.push_back(ChannelId{link});
  }
  return self.Start([&](Endpoint& endpoint) { return endpoint.StartClaim(options); });
}

template <auto kMethod>
Operation StartKeyCall(const ClosableEndpoint& self, PeerIds source, const std::string& key,
                       uint32_t timeout_ms) {
  return self.Start([&](Endpoint& endpoint) {
    return (endpoint.*kMethod)(TargetOf(source), key, milliseconds(timeout_ms));
  });
}

void DefineCore(const Object& module) {
  Define(module, "in_forked_child", &extension::InForkedChild);
  Define(module, "canonical_element_type", &extension::CanonicalElementType);
  Class<Session>(module, "Session")
      .Constructor([](const std::string& socket) {
        return std::make_unique<Session>(
            OrRaise(Unlocked([&] { return Session::Attach(socket); })));
      })
      .Method("node_address", [](const Session& self) { return self.node_address(); });
  DefineMemory(module);
  DefineOperations(module);
  Class<ClosableEndpoint>(module, "Endpoint")
      .Constructor(
          [](const Session& session, int device, uint64_t cluster_id, const std::string& name) {
            return std::make_unique<ClosableEndpoint>(session, device, cluster_id, name);
          })
      .Method("close", [](ClosableEndpoint& self) { self.Close(); })
      .Method("register", &Register)
      .Method("unregister", [](const ClosableEndpoint& self, uint64_t id) { self.Unregister(id); })
      .Method("link", &Link)
      .Method("unlink", &Unlink)
      .Method("resolve",
              [](const ClosableEndpoint& self, PeerIds peer, uint32_t timeout_ms) {
                self.Call([&](Endpoint& endpoint) {
                  return endpoint.Resolve(TargetOf(peer), milliseconds(timeout_ms)).status();
                });
              })
      .Method("transfer", &StartTransfer)
      .Method("offer", &StartOffer)
      .Method("claim", &StartClaim)
      .Method("reserve", &StartKeyCall<&Endpoint::StartReserve>)
      .Method("release", &StartKeyCall<&Endpoint::StartRelease>)
      .Method("reject", [](const ClosableEndpoint& self, const std::string& key) {
        self.Call([&](Endpoint& endpoint) { return endpoint.Reject(key); });
      });
}

}  // namespace

PyMODINIT_FUNC PyInit__core() { return NewModule("npulink._core", DefineCore); }

}  // namespace npulink::python
