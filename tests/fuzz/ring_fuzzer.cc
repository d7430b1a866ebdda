// Whatever a client writes to its ring, the daemon touches only that client's memory, and lets go
// of all of it when the session ends.

#include <sys/eventfd.h>

#include "daemon/ring/ring_server.h"
#include "daemon/tenant/tenants.h"
#include "daemon/transfer/staging.h"
#include "npulink/v1/call.pb.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/victim.h"
#include "tests/support/directory.h"

namespace npulink::fuzz {
namespace {

// It has stopped, so this thread runs it.
driver::EventLoop& StoppedLoop() {
  static const std::unique_ptr<driver::EventLoop> loop = driver::EventLoop::Start("fuzz").value();
  loop->Stop();
  return *loop;
}

class RingUnderTest {
 public:
  RingUnderTest() {
    ring_->tasks_submitted.store(ring_->tasks_taken.load());
    path_->Open([this](auto& listener) { return shm_->NewLane(loop_, listener, {}); }, false,
                daemon::LaneStats(stats_, "local", "shm"),
                {[](const std::string&) {}, [] {}, [](const absl::Status&) {}});
    for (const uint64_t channel : {1, 2}) {
      const auto access = victim_.NewChannelAccess(channel, 3 - channel, path_);
      accesses_->Set(channel, access);
      accesses_->File({Victim::kEndpoint, channel}, channel);
      path_->Admit(access);
    }
    server_ = daemon::RingServer::Open(loop_, base::UniqueFd(eventfd(0, EFD_CLOEXEC)),
                                       {ring_, victim_.memory, accesses_, path_}, account_);
    server_->Visit([](daemon::Scheduler& streams) {
      Demand(streams.CreateContext(1, 0).ok() && streams.CreateStream(2, 1, 3).ok() &&
                 streams.CreateContext(3, 0).ok() &&
                 streams.SetFailureMode(3, daemon::FailureMode::kStop).ok(),
             "the streams can be made");
    });
    Settle();
  }

  ~RingUnderTest() {
    for (const uint64_t channel : {1, 2}) path_->Expel(channel);
    path_->Close(absl::UnavailableError("the end"));
    server_->Close(nullptr);
    Settle();
    Demand(account_->used(daemon::Quota::kRequests) == 0, "no request is still counted");
  }

  void Step(Input& input) {
    const uint8_t choice = input.Below(16);
    if (choice < 11) return Submit(input, choice == 0 ? input.Take<ipc::Task>() : NewTask(input));
    if (choice == 11) {
      ring_->orders[input.Take<uint8_t>()].state.store(
          static_cast<ipc::OrderState>(input.Below(8)));
      ring_->orders_served.fetch_add(input.Number());
      victim_.memory->staging->Poll();
    } else if (choice == 12) {
      victim_.memory->space.Remove({input.Number()}, {}, nullptr);
      path_->Sweep(victim_.memory->id);
      server_->Sweep();
    } else {
      server_->Visit([](daemon::Scheduler& streams) { streams.DescribeAll(); });
      Settle();
    }
  }

 private:
  void Settle() {
    while (loop_.RunPosted()) {
    }
  }

  template <typename Message>
  static test::Words NewMessage(Input& input) {
    Message message;
    input.Fill(message);
    return test::EncodeText(message.SerializeAsString());
  }

  ipc::Task NewTask(Input& input) {
    using Kind = ipc::TaskKind;
    ipc::Task task{.kind = static_cast<Kind>(input.Below(24)),
                   .flags = input.Take<uint8_t>(),
                   .detail = static_cast<uint16_t>(input.Number()),
                   .ticket = static_cast<uint32_t>(input.Number()),
                   .stream = input.Below(5),
                   .timeout_ms = input.Below(2),
                   .newest_region = input.Number()};
    if (ipc::UsesMemoryOperands(task.kind) || task.kind == Kind::kWaitRecord) {
      task.memory = {input.Number() + input.Number(), input.Number(), input.Number()};
      return task;
    }
    if (task.kind == Kind::kOffer || task.kind == Kind::kClaim) return NewHandOver(input, task);
    const bool call = task.kind == Kind::kCall || task.kind == Kind::kOwnCall;
    task.transfer = {
        .endpoint = Victim::kEndpoint, .signal = input.Below(3), .target = input.Below(3)};
    task.transfer.source =
        test::PutInArena(*ring_, used_, call ? NewMessage<v1::Call>(input) : input.Selection());
    task.transfer.destination = test::PutInArena(*ring_, used_, input.Selection());
    return task;
  }

  // Most of it fits the victim's caches, since few random terms would pass their checks.
  ipc::Task NewHandOver(Input& input, ipc::Task task) {
    v1::KvLayout layout;
    layout.set_layers(1 + input.Below(2));
    layout.set_tensors_per_layer(2 / layout.layers());
    layout.set_tp_size(1 + input.Below(2));
    layout.set_tp_rank(input.Below(2));
    layout.set_kv_heads(2);
    layout.set_head_size(128 * layout.tp_size());
    layout.set_element_type("key");
    layout.set_element_bytes(1);
    layout.set_block_tokens(4);
    if (input.Below(16) == 15) input.Fill(layout);
    const auto encode = [&](auto terms) {
      input.Fill(terms);
      terms.set_key("key");
      terms.clear_layouts();
      *terms.add_layouts() = layout;
      return test::EncodeText(terms.SerializeAsString());
    };
    const ipc::PartHeader whole{.kind = ipc::PartKind::kBlocks,
                                .flags = 3,
                                .cache = 1U + input.Below(2),
                                .tensor_count = 2,
                                .length = 1024};
    task.transfer = {.endpoint = Victim::kEndpoint};
    task.transfer.blocks = test::PutInArena(
        *ring_, used_,
        input.Below(8) == 7 ? input.Selection()
                            : test::EncodePart(whole, {input.Below(5), input.Below(5)}));
    task.transfer.terms = test::PutInArena(
        *ring_, used_,
        task.kind == ipc::TaskKind::kOffer ? encode(v1::OfferTerms()) : encode(v1::ClaimTerms()));
    return task;
  }

  void Submit(Input& input, ipc::Task task) {
    // Endpoint 2 is the client's own, but stands for memory that no other endpoint may reach.
    if (!ipc::UsesMemoryOperands(task.kind) && task.transfer.endpoint == 2) return;
    ring_->tickets[task.ticket % ipc::kTickets] =
        input.Below(8) != 0 ? ipc::TicketState::kQueued : ipc::TicketState{input.Below(5)};
    ring_->tasks[ring_->tasks_submitted.fetch_add(1) % ipc::kTaskRingSize] = task;
  }

  static inline const std::shared_ptr<ipc::SessionRing> ring_ = test::NewRing();
  driver::EventLoop& loop_ = StoppedLoop();
  Victim victim_;
  daemon::TransferStats stats_{loop_, 1};
  test::EagerDirectory directory_;
  const std::unique_ptr<driver::Transport> shm_ =
      driver::OpenTransport("shm", {loop_, *Victim::device(), directory_}).value();
  const std::shared_ptr<daemon::Account> account_ =
      std::make_shared<daemon::Account>("0", daemon::Tenancy().defaults);
  const std::shared_ptr<daemon::DataPath> path_ = std::make_shared<daemon::DataPath>(loop_);
  const std::shared_ptr<daemon::ChannelAccessTable> accesses_ =
      std::make_shared<daemon::ChannelAccessTable>();
  std::shared_ptr<daemon::RingServer> server_;
  uint32_t used_ = 0;
};

}  // namespace
}  // namespace npulink::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  npulink::fuzz::MuteLog();
  npulink::fuzz::Input input(data, size);
  npulink::fuzz::RingUnderTest ring;
  while (!input.empty()) ring.Step(input);
  return 0;
}
