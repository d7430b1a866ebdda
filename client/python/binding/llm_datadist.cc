// The module llm_datadist._engine. llm_datadist/_engine.pyi has its types.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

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
#include "proto/base/status_macros.h"

namespace py = pybind11;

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
  const py::object error = py::module_::import("llm_datadist.status")
                               .attr("_from_engine")(datadist::VendorCode(status, step),
                                                     py::bytes(std::string(status.message())));
  PyErr_SetObject(py::type::handle_of(error).ptr(), error.ptr());
  throw py::error_already_set();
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
class Instance {
 public:
  Instance(uint64_t cluster_id, const TextOptions& options) {
    absl::Status status;
    WithoutLock([&] { status = Open(cluster_id, options); });
    Check(status, Step::kOpen);
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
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

using Class = py::class_<Instance>;

// Unlinks if `force` is given.
py::tuple RunBatch(Instance& self, const std::vector<Cluster>& clusters, int32_t timeout_ms,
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
  return py::make_tuple(result.code, result.codes, py::bytes(result.causes));
}

void DefineLinks(Class& type) {
  type.def("listen", [](Instance& self, const TextOptions& options) {
    const absl::StatusOr<std::string> name = datadist::ParseListenName(OptionsOf(options));
    Check(name.status());
    self.Run([&](Engine& engine) { return engine.links().Listen(*name); }, Step::kListen);
  });
  type.def("link", [](Instance& self, const std::vector<Cluster>& clusters, int32_t timeout_ms) {
    return RunBatch(self, clusters, timeout_ms, std::nullopt);
  });
  type.def("unlink", &RunBatch);
  type.def("resolve", [](Instance& self, uint64_t cluster_id) {
    return static_cast<uint64_t>(self.Get([&](Engine& engine) {
      return engine.links().Resolve(cluster_id, engine.transfer_timeout());
    }));
  });

  using Member = std::tuple<uint64_t, std::string, std::string, bool>;
  type.def("join_group", [](Instance& self, const std::vector<Member>& others, uint32_t seconds) {
    std::vector<datadist::Groups::Member> members;
    members.reserve(others.size());
    for (const auto& [id, key, ip, dials] : others) members.push_back({id, {key, ip, dials}});
    return self.Get(
        [&](Engine& engine) {
          return engine.links().groups().Join(members, std::chrono::seconds(seconds));
        },
        Step::kLink);
  });
  type.def("group_status", [](Instance& self, uint64_t id) {
    return static_cast<int>(
        self.Get([&](Engine& engine) { return engine.links().groups().StatusOf(id); }));
  });
  type.def("leave_group", [](Instance& self, uint64_t id) {
    self.Run([&](Engine& engine) { return engine.links().groups().Leave(id); });
  });
}

void DefineCaches(Class& type) {
  type.def("register", [](Instance& self, const Shape& shape, const Numbers& addresses,
                          bool remote_accessible) {
    return self
        .Get([&](Engine& engine) {
          return engine.caches().Register(ShapeOf(shape), addresses, remote_accessible);
        })
        ->id;
  });
  type.def("borrow", [](Instance& self, const Shape& shape, const Numbers& addresses) {
    return self
        .Get([&](Engine& engine) { return engine.caches().Borrow(ShapeOf(shape), addresses); })
        ->id;
  });
  type.def("unregister", [](Instance& self, int64_t id) {
    self.Run([&](Engine& engine) { return engine.caches().Unregister(id); });
  });
  type.def("allocate", [](Instance& self, const Shape& shape, bool on_host) {
    const datadist::LocalCachePtr cache = self.Get([&](Engine& engine) {
      return engine.caches().Allocate(ShapeOf(shape), on_host ? kHostMemory : engine.device());
    });
    return std::pair(cache->id, cache->tensors);
  });
  type.def("deallocate", [](Instance& self, int64_t id) {
    self.Run([&](Engine& engine) { return engine.caches().Deallocate(id); });
  });
  type.def("copy_row", [](Instance& self, int64_t from, uint64_t from_row, int64_t to,
                          uint64_t to_row, uint64_t offset, Size bytes) {
    self.Run([&](Engine& engine) {
      return engine.CopyRow({from, from_row}, {to, to_row}, offset, bytes);
    });
  });
  type.def("copy_blocks", [](Instance& self, int64_t from, const Numbers& from_blocks, int64_t to,
                             const Numbers& to_blocks) {
    self.Run([&](Engine& engine) {
      return engine.CopyBlocks(from, to, from_blocks, {&to_blocks, 1});
    });
  });
}

void DefineLabels(Class& type) {
  type.def("publish", [](Instance& self, const std::string& name, const std::string& value) {
    self.Run([&](Engine& engine) { return engine.links().Publish(name, value); });
  });
  type.def("retract", [](Instance& self, const std::string& name) {
    self.Run([&](Engine& engine) { return engine.links().Retract(name); });
  });
  type.def("take_consumed", [](Instance& self) {
    return self.Get([](Engine& engine) { return engine.links().TakeConsumed(); });
  });
  type.def("look_up", [](Instance& self, const RoutePair& route, const std::string& name) {
    absl::StatusOr<std::string> value;
    self.Run([&](Engine& engine) {
      value = engine.links().LookUp(RouteOf(route), name, engine.transfer_timeout());
      return absl::IsNotFound(value.status()) ? absl::OkStatus() : value.status();
    });
    return value.ok() ? py::object(py::bytes(*value)) : py::none();
  });
  type.def("consume", [](Instance& self, const RoutePair& route, const std::string& name,
                         const std::string& value) {
    self.Run([&](Engine& engine) {
      return engine.links().Consume(RouteOf(route), name, value, engine.transfer_timeout());
    });
  });
}

// Defines a method of Engine that takes a transfer, with block lists as Python's lists.
template <typename... Arguments>
void DefineTransfer(Class& type, const char* name,
                    absl::Status (Engine::*method)(const Transfer&, Arguments...)) {
  type.def(name, [method](Instance& self, const Transfer& transfer,
                          const std::conditional_t<std::is_same_v<Arguments, datadist::BlockList>,
                                                   Numbers, Arguments>&... arguments) {
    self.Run([&](Engine& engine) { return (engine.*method)(transfer, arguments...); });
  });
}

// The first layer and the last of the source, those of the destination, the tensors of a layer, and
// whether the source has no other layers.
using LayerTuple = std::tuple<int32_t, int32_t, int32_t, int32_t, uint32_t, bool>;

Transfer MakeTransfer(int64_t local_cache, const RoutePair& route, int64_t remote_cache,
                      const LayerTuple& layers, Numbers addresses) {
  const auto& [from, from_last, to, to_last, per_layer, whole_source] = layers;
  Transfer transfer{local_cache,
                    RouteOf(route),
                    remote_cache,
                    {{from, from_last}, {to, to_last}, per_layer, whole_source},
                    std::move(addresses)};
  Check(datadist::CheckLayers(transfer.layers));
  return transfer;
}

}  // namespace

PYBIND11_MODULE(_engine, module) {
  module.def("tensor_bytes", [](const Shape& shape) {
    const datadist::CacheShape cache = ShapeOf(shape);
    const auto geometry = datadist::Geometry::Of(cache.shape, cache.type);
    Check(geometry.status());
    return geometry->tensor_bytes();
  });
  py::class_<Transfer>(module, "Transfer", py::module_local()).def(py::init(&MakeTransfer));

  Class type(module, "Engine", py::module_local());
  type.def(py::init<uint64_t, const TextOptions&>());
  type.def("close", &Instance::Close);
  type.def("check_usable", &Instance::CheckUsable);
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

}  // namespace npulink::python
