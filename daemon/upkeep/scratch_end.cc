#include "daemon/upkeep/scratch_end.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/desk/desk.h"
#include "proto/ipc/mapping.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Both ends give their buffer this address.
constexpr uint64_t kScratchAddress = 0x1000;

uint64_t PatternWord(uint64_t seed, uint64_t index) {
  // Odd, so that no two factors give the same product.
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  return (seed + index) * kMixer;
}

std::vector<uint64_t> FirstBytes(uint64_t bytes) {
  const ipc::PartHeader header{.kind = ipc::PartKind::kRanges, .list_words = 2};
  std::vector<uint64_t> words(ipc::kPartHeaderWords);
  std::memcpy(words.data(), &header, sizeof(header));
  words.push_back(kScratchAddress);
  words.push_back(bytes);
  return words;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScratchEnd>> ScratchEnd::Create(const Session::Context& context,
                                                               uid_t user) {
  std::unique_ptr<ScratchEnd> end(new ScratchEnd);
  ClientMemory& memory = *end->owner_.memory;
  end->owner_.uid = memory.user = user;
  // Probes have limits of their own, and count against no tenant's.
  end->owner_.account = std::make_shared<Account>("probe", Limits());
  memory.device = &context.devices.back_end();
  memory.workers = &context.fabric.workers();
  memory.local_path = context.peers.self()->path().get();
  // It refuses whatever a peer may ask of it.
  memory.desk = std::make_shared<Desk>(context.control, nullptr);

  const auto region = std::make_shared<Region>();
  region->id = 1;
  region->endpoint = end->endpoint_.id;
  region->address = kScratchAddress;
  region->length = kBytes;
  ASSIGN_OR_RETURN(ipc::UniqueFd file, ipc::CreateSealedMemory("npulink-probe", kBytes));
  ASSIGN_OR_RETURN(region->segment,
                   context.devices.Import(Devices::kHostMemory, std::move(file), kBytes));
  region->data = region->segment->data();
  RETURN_IF_ERROR(memory.space.Add({region}, {}));
  context.devices.Prefault(region);
  end->words_ = {reinterpret_cast<uint64_t*>(region->data), kBytes / sizeof(uint64_t)};
  return end;
}

void ScratchEnd::Fill(uint64_t seed) {
  uint64_t index = 0;
  for (uint64_t& word : words_) word = PatternWord(seed, index++);
}

absl::Status ScratchEnd::Check(uint64_t seed) const {
  for (size_t index = 0; index < words_.size(); ++index) {
    if (words_[index] == PatternWord(seed, index)) continue;
    return absl::DataLossError(
        absl::StrCat("wrong bytes arrived, from offset ", index * sizeof(uint64_t), " on"));
  }
  return absl::OkStatus();
}

absl::Status ScratchEnd::Start(const Channel& channel, Action action, uint64_t bytes,
                               Side::Done done) const {
  const std::shared_ptr<Conduit> conduit = channel.conduit.lock();
  TransferRequest request{.action = action, .remote_selection = FirstBytes(bytes)};
  ASSIGN_OR_RETURN(Extents extents, owner_.memory->space.Resolve(request.remote_selection,
                                                                 conduit->ScopeFor("local")));
  request.side =
      std::make_shared<Side>(std::move(extents), owner_.memory, conduit, std::move(done));
  conduit->path->Start(std::move(request));
  return absl::OkStatus();
}

}  // namespace npulink::daemon
