// The module llm_datadist._engine. llm_datadist/_engine.pyi has its types.

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "client/cann/common/last_error.h"
#include "client/cann/datadist/batch.h"
#include "client/cann/datadist/codes.h"
#include "client/cann/datadist/engine.h"
#include "client/cann/datadist/options.h"
#include "client/python/binding/interpreter.h"
#include "client/python/binding/module.h"
#include "config/rank_table.h"
#include "proto/base/status_macros.h"

namespace npulink::python {
namespace {

using datadist::Engine;
using datadist::Step;
using datadist::Transfer;
using Numbers = std::vector<uint64_t>;
using Size = std::optional<uint64_t>;
using TextOptions = std::map<std::string, std::string>;
// Tensors, shape and data type.
using Shape = std::tuple<uint32_t, std::vector<int64_t>, int>;
using Addresses = std::vector<std::pair<std::string, uint16_t>>;
// The remote cluster's id, the local addresses and the remote ones.
using Cluster = std::tuple<uint64_t, Addresses, Addresses>;

// A cluster's id, and its channel or 0.
using RoutePair = std::pair<uint64_t, uint64_t>;

datadist::Route RouteOf(const RoutePair& pair) { return {pair.first, ChannelId{pair.second}}; }

// Raises LLMException.
void Check(const absl::Status& status, Step step = Step::kOther) {
  if (status.ok()) return;
  cann::SetLastError("llm_datadist", status.message());
  Object::Import("llm_datadist.status")
      .Attribute("_from_engine")(datadist::VendorCode(status, step),
                                 Object::Bytes(status.message()))
      .Throw();
}

datadist::Options OptionsOf(const TextOptions& texts) {
  datadist::Options options;
  for (const auto& [key, value] : texts) options[key.c_str()] = {value.data(), value.size()};
  return options;
}

datadist::CacheShape ShapeOf(const Shape& shape) {
  const auto& [tensors, dimensions, type] = shape;
  return {tensors, dimensions, static_cast<ge::DataType>(type)};
}

std::vector<llm_datadist::IpInfo> IpInfosOf(const Addresses& addresses) {
  std::vector<llm_datadist::IpInfo> infos;
  for (const auto& [ip, port] : addresses) infos.push_back({ip.c_str(), port, {}});
  return infos;
}

// An engine that Close can take away while other threads use it.
class ClosableEngine {
 public:
  ClosableEngine(uint64_t cluster_id, const TextOptions& options) {
    absl::Status status;
    WithoutLock([&] { status = Open(cluster_id, options); });
    Check(status, Step::kOpen);
  }
  ClosableEngine(const ClosableEngine&) = delete;
  ClosableEngine& operator=(const ClosableEngine&) = delete;
  ~ClosableEngine() {
    // A forked child's copy belongs to its parent, and may have been caught in mid-change.
    if (!Session::Default().ok()) std::ignore = engine_.release();
  }

  // Waits for the calls under way, so that all memory is fenced when it returns.
  void Close() {
    closed_ = true;
    if (!Session::Default().ok()) return;
    WithoutLock([this] {
      const base::Lock lock(in_use_);
      engine_.reset();
    });
  }

  // Takes no lock that a forked child may have inherited.
  void CheckUsable() const {
    Check(Session::Default().status());
    if (closed_) Check(Closed());
  }

  // Runs `body` without the interpreter lock, and raises its error.
  void Run(absl::FunctionRef<absl::Status(Engine&)> body, Step step = Step::kOther) {
    CheckUsable();
    absl::Status status;
    WithoutLock([&] {
      const std::shared_lock lock(in_use_);
      status = engine_ ? body(*engine_) : Closed();
    });
    Check(status, step);
  }

  template <typename Body>
  auto Get(const Body& body, Step step = Step::kOther) {
    typename std::invoke_result_t<Body, Engine&>::value_type value{};
    Run(
        [&](Engine& engine) -> absl::Status {
          ASSIGN_OR_RETURN(value, body(engine));
          return absl::OkStatus();
        },
        step);
    return value;
  }

 private:
  static absl::Status Closed() { return absl::UnknownError("this instance has been finalized"); }

  absl::Status Open(uint64_t cluster_id, const TextOptions& options) {
    ASSIGN_OR_RETURN(const auto settings, datadist::ParseSettings(cluster_id, OptionsOf(options)));
    ASSIGN_OR_RETURN(engine_, Engine::Open(settings));
    return absl::OkStatus();
  }

  // Guarded by the interpreter lock. It keeps new calls from starving Close.
  bool closed_ = false;
  std::shared_mutex in_use_;
  std::unique_ptr<Engine> engine_;
};

using EngineClass = Class<ClosableEngine>;

// Unlinks if `force` is given.
auto RunBatch(ClosableEngine& self, const std::vector<Cluster>& clusters, int32_t timeout_ms,
              std::optional<bool> force) {
  std::vector<llm_datadist::ClusterInfo> infos;
  infos.reserve(clusters.size());
  for (const auto& [id, local, remote] : clusters) {
    infos.push_back({id, 0, IpInfosOf(local), IpInfosOf(remote), {}});
  }
  datadist::BatchResult result;
  self.Run([&](Engine& engine) {
    result = force ? datadist::UnlinkClusters(engine.links(), infos, timeout_ms, *force)
                   : datadist::LinkClusters(engine.links(), infos, timeout_ms);
    return absl::OkStatus();
  });
  if (!result.causes.empty()) cann::SetLastError("llm_datadist", result.causes);
  return std::tuple(result.code, result.codes, Object::Bytes(result.causes));
}

void DefineLinks(EngineClass& type) {
  type.Method("listen", [](ClosableEngine& self, const TextOptions& options) {
    const absl::StatusOr<std::string> name = datadist::ParseListenName(OptionsOf(options));
    Check(name.status());
    self.Run([&](Engine& engine) { return engine.links().Listen(*name); }, Step::kListen);
  });
  type.Method("link",
              [](ClosableEngine& self, const std::vector<Cluster>& clusters, int32_t timeout_ms) {
                return RunBatch(self, clusters, timeout_ms, std::nullopt);
              });
  type.Method("unlink", &RunBatch);
  type.Method("resolve", [](ClosableEngine& self, uint64_t cluster_id) {
    return static_cast<uint64_t>(self.Get([&](Engine& engine) {
      return engine.links().Resolve(cluster_id, engine.transfer_timeout());
    }));
  });

  using Member = std::tuple<uint64_t, std::string, std::string, bool>;
  type.Method("join_group",
              [](ClosableEngine& self, const std::vector<Member>& others, uint32_t seconds) {
                std::vector<datadist::Groups::Member> members;
                members.reserve(others.size());
                for (const auto& [id, key, ip, dials] : others)
                  members.push_back({id, {key, ip, dials}});
                return self.Get(
                    [&](Engine& engine) {
                      return engine.links().groups().Join(members, std::chrono::seconds(seconds));
                    },
                    Step::kLink);
              });
  type.Method("group_status", [](ClosableEngine& self, uint64_t id) {
    return static_cast<int>(
        self.Get([&](Engine& engine) { return engine.links().groups().StatusOf(id); }));
  });
  type.Method("leave_group", [](ClosableEngine& self, uint64_t id) {
    self.Run([&](Engine& engine) { return engine.links().groups().Leave(id); });
  });
}

void DefineCaches(EngineClass& type) {
  type.Method("register", [](ClosableEngine& self, const Shape& shape, const Numbers& addresses,
                             bool remote_accessible) {
    return self
        .Get([&](Engine& engine) {
          return engine.caches().Register(ShapeOf(shape), addresses, remote_accessible);
        })
        ->id;
  });
  type.Method("borrow", [](ClosableEngine& self, const Shape& shape, const Numbers& addresses) {
    return self
        .Get([&](Engine& engine) { return engine.caches().Borrow(ShapeOf(shape), addresses); })
        ->id;
  });
  type.Method("unregister", [](ClosableEngine& self, int64_t id) {
    self.Run([&](Engine& engine) { return engine.caches().Unregister(id); });
  });
  type.Method("allocate", [](ClosableEngine& self, const Shape& shape, bool on_host) {
    const datadist::LocalCachePtr cache = self.Get([&](Engine& engine) {
      return engine.caches().Allocate(ShapeOf(shape), on_host ? kHostMemory : engine.device());
    });
    return std::pair(cache->id, cache->tensors);
  });
  type.Method("deallocate", [](ClosableEngine& self, int64_t id) {
    self.Run([&](Engine& engine) { return engine.caches().Deallocate(id); });
  });
  type.Method("copy_row", [](ClosableEngine& self, int64_t from, uint64_t from_row, int64_t to,
                             uint64_t to_row, uint64_t offset, Size bytes) {
    self.Run([&](Engine& engine) {
      return engine.CopyRow({from, from_row}, {to, to_row}, offset, bytes);
    });
  });
  type.Method("copy_blocks", [](ClosableEngine& self, int64_t from, const Numbers& from_blocks,
                                int64_t to, const Numbers& to_blocks) {
    self.Run([&](Engine& engine) {
      return engine.CopyBlocks(from, to, from_blocks, {&to_blocks, 1});
    });
  });
}

void DefineLabels(EngineClass& type) {
  type.Method("publish",
              [](ClosableEngine& self, const std::string& name, const std::string& value) {
                self.Run([&](Engine& engine) { return engine.links().Publish(name, value); });
              });
  type.Method("retract", [](ClosableEngine& self, const std::string& name) {
    self.Run([&](Engine& engine) { return engine.links().Retract(name); });
  });
  type.Method("take_consumed", [](ClosableEngine& self) {
    return self.Get([](Engine& engine) { return engine.links().TakeConsumed(); });
  });
  type.Method("look_up", [](ClosableEngine& self, const RoutePair& route, const std::string& name) {
    absl::StatusOr<std::string> value;
    self.Run([&](Engine& engine) {
      value = engine.links().LookUp(RouteOf(route), name, engine.transfer_timeout());
      return absl::IsNotFound(value.status()) ? absl::OkStatus() : value.status();
    });
    return value.ok() ? Object::Bytes(*value) : Object();
  });
  type.Method("consume", [](ClosableEngine& self, const RoutePair& route, const std::string& name,
                            const std::string& value) {
    self.Run([&](Engine& engine) {
      return engine.links().Consume(RouteOf(route), name, value, engine.transfer_timeout());
    });
  });
}

// Defines a method of Engine that takes a transfer, with block lists as Python's lists.
template <typename... Arguments>
void DefineTransfer(EngineClass& type, const char* name,
                    absl::Status (Engine::*method)(const Transfer&, Arguments...)) {
  type.Method(name,
              [method](ClosableEngine& self, const Transfer& transfer,
                       const std::conditional_t<std::is_same_v<Arguments, datadist::BlockList>,
                                                Numbers, Arguments>&... arguments) {
                self.Run([&](Engine& engine) { return (engine.*method)(transfer, arguments...); });
              });
}

// The first layer and the last of the source, those of the destination, the tensors of a layer, and
// whether the source has no other layers.
using LayerTuple = std::tuple<int32_t, int32_t, int32_t, int32_t, uint32_t, bool>;

std::unique_ptr<Transfer> MakeTransfer(int64_t local_cache, const RoutePair& route,
                                       int64_t remote_cache, const LayerTuple& layers,
                                       Numbers addresses) {
  const auto& [from, from_last, to, to_last, per_layer, whole_source] = layers;
  Transfer transfer{local_cache,
                    RouteOf(route),
                    remote_cache,
                    {{from, from_last}, {to, to_last}, per_layer, whole_source},
                    std::move(addresses)};
  Check(datadist::CheckLayers(transfer.layers));
  return std::make_unique<Transfer>(std::move(transfer));
}

// Each has its server's id, its physical id, and the addresses of its server and of itself.
using RankEntry = std::tuple<std::string, int, std::vector<std::string>>;

// Gives the first error, and else the entry of each rank.
std::pair<std::string, std::map<int, RankEntry>> ReadRankTable(const std::string& text) {
  const auto table = config::ParseRankTable(text, "rank table", config::RankTableUse::kGroup);
  if (!table.value) {
    return {std::ranges::find(table.diagnostics, config::Diagnostic::Severity::kError,
                              &config::Diagnostic::severity)
                ->ToString(),
            {}};
  }
  std::map<int, RankEntry> ranks;
  for (const config::RankedServer& server : *table.value) {
    for (const config::RankedServer::Device& device : server.devices) {
      std::vector<std::string> addresses;
      for (const auto& ip :
           {server.address.ip, config::IpAddress::Parse(server.id), device.address.ip}) {
        if (ip) addresses.push_back(ip->ToString());
      }
      ranks[device.rank] = {server.id, device.id, std::move(addresses)};
    }
  }
  return {"", std::move(ranks)};
}

void DefineEngine(const Object& module) {
  Define(module, "read_rank_table", &ReadRankTable);
  Define(module, "tensor_bytes", [](const Shape& shape) {
    const datadist::CacheShape cache = ShapeOf(shape);
    const auto geometry = datadist::Geometry::Of(cache.shape, cache.type);
    Check(geometry.status());
    return geometry->tensor_bytes();
  });
  Class<Transfer>(module, "Transfer").Constructor(&MakeTransfer);

  EngineClass type(module, "Engine");
  type.Constructor([](uint64_t cluster_id, const TextOptions& options) {
    return std::make_unique<ClosableEngine>(cluster_id, options);
  });
  type.Method("close", [](ClosableEngine& self) { self.Close(); });
  type.Method("check_usable", [](const ClosableEngine& self) { self.CheckUsable(); });
  DefineLinks(type);
  DefineCaches(type);
  DefineLabels(type);
  DefineTransfer(type, "pull_row", &Engine::PullRow);
  DefineTransfer(type, "pull_blocks", &Engine::PullBlocks);
  DefineTransfer(type, "pull_pieces", &Engine::PullPieces);
  DefineTransfer(type, "push_row", &Engine::PushRow);
  DefineTransfer(type, "push_blocks", &Engine::PushBlocks);
  DefineTransfer(type, "push_pieces", &Engine::PushPieces);
}

}  // namespace

PyMODINIT_FUNC PyInit__engine() { return NewModule("llm_datadist._engine", DefineEngine); }

}  // namespace npulink::python
