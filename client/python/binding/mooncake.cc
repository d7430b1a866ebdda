// The module npulink._mooncake, which puts HIXL's engine under Mooncake's class. The package hixl
// cannot serve for that, since the vendor's may come first on Python's path.

#include <chrono>
#include <string>
#include <vector>

#include "client/cann/common/engine_slot.h"
#include "client/cann/common/option_text.h"
#include "client/cann/hixl/engine.h"
#include "client/python/binding/module.h"
#include "client/python/binding/native_call.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"

namespace npulink::python {
namespace {

using std::chrono::milliseconds;
using Addresses = std::vector<uint64_t>;
using hixl::Engine;

class OpenEngine {
 public:
  explicit OpenEngine(const std::string& name) {
    OrRaise(Unlocked([&] {
      return slot_->Fill(Slot::IfFull::kKeep,
                         [&] { return Engine::Open({.listen_name = name, .auto_connect = true}); });
    }));
  }
  OpenEngine(const OpenEngine&) = delete;
  OpenEngine& operator=(const OpenEngine&) = delete;
  ~OpenEngine() {
    Close();
    if (slot_->inherited()) std::ignore = slot_.release();
  }

  void Close() const {
    WithoutLock([&] { slot_->Clear(); });
  }

  template <typename Body>
  auto Call(Body body) const {
    return OrRaise(Unlocked([&]() -> std::invoke_result_t<Body, Engine&> {
      ASSIGN_OR_RETURN(const std::shared_ptr<Engine> engine, slot_->Acquire());
      return body(*engine);
    }));
  }

 private:
  using Slot = cann::EngineSlot<Engine>;

  std::unique_ptr<Slot> slot_ = std::make_unique<Slot>();
};

void Move(const OpenEngine& self, const std::string& peer, bool read, const Addresses& local,
          const Addresses& remote, const Addresses& lengths, uint32_t timeout_ms) {
  self.Call([&](Engine& engine) {
    if (local.size() != remote.size() || local.size() != lengths.size()) {
      return absl::InvalidArgumentError("the lists of addresses and lengths differ in their sizes");
    }
    if (local.empty()) return absl::OkStatus();
    std::vector<::hixl::TransferOpDesc> pieces;
    pieces.reserve(local.size());
    for (size_t i = 0; i < local.size(); ++i) pieces.push_back({local[i], remote[i], lengths[i]});
    return engine.Transfer(peer, read ? ::hixl::READ : ::hixl::WRITE, pieces,
                           milliseconds(timeout_ms));
  });
}

void DefineMooncake(const Object& module) {
  Define(module, "allocate", [](size_t bytes) {
    return reinterpret_cast<uintptr_t>(OrRaise(Unlocked([&]() -> absl::StatusOr<void*> {
      ASSIGN_OR_RETURN(const Session session, Session::Default());
      return session.Allocate(kHostMemory, bytes);
    })));
  });
  Define(module, "free", [](uintptr_t address) {
    OrRaise(Unlocked([&] {
      ASSIGN_OR_RETURN(const Session session, Session::Default());
      return session.Free(reinterpret_cast<void*>(address));
    }));
  });
  Define(module, "resolve", [](const std::string& host) {
    return OrRaise(Unlocked([&] { return base::ResolveHost(host); }));
  });

  Class<OpenEngine> type(module, "Engine");
  type.Constructor([](const std::string& name) { return std::make_unique<OpenEngine>(name); });
  type.Method("close", [](const OpenEngine& self) { self.Close(); });
  type.Method("register", [](const OpenEngine& self, uint64_t address, uint64_t length) {
    return reinterpret_cast<uintptr_t>(self.Call([&](Engine& engine) {
      return engine.regions().Register({address, length}, ::hixl::MEM_HOST);
    }));
  });
  type.Method("unregister", [](const OpenEngine& self, uintptr_t handle) {
    self.Call([&](Engine& engine) {
      return engine.regions().Deregister(reinterpret_cast<void*>(handle));
    });
  });
  type.Method("connect", [](const OpenEngine& self, const std::string& peer, uint32_t timeout_ms) {
    self.Call([&](Engine& engine) {
      const absl::Status status = engine.Connect(peer, milliseconds(timeout_ms));
      return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
    });
  });
  type.Method("transfer", &Move);
  type.Method("notify", [](const OpenEngine& self, const std::string& peer, const std::string& name,
                           const std::string& text, uint32_t timeout_ms) {
    self.Call([&](Engine& engine) {
      return engine.SendNotify(peer, {{name.data(), name.size()}, {text.data(), text.size()}},
                               milliseconds(timeout_ms));
    });
  });
  type.Method("take_notifies", [](const OpenEngine& self) {
    std::vector<std::pair<std::string, std::string>> texts;
    for (const auto& [name, text] :
         self.Call([](Engine& engine) { return engine.TakeNotifies(); })) {
      texts.emplace_back(cann::View(name), cann::View(text));
    }
    return texts;
  });
}

}  // namespace

PyMODINIT_FUNC PyInit__mooncake() { return NewModule("npulink._mooncake", DefineMooncake); }

}  // namespace npulink::python
