#include "daemon/admin/scratch_end.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"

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
  std::vector<uint64_t> words;
  ipc::AppendPart({.kind = ipc::PartKind::kRanges}, {kScratchAddress, bytes}, words);
  return words;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScratchEnd>> ScratchEnd::Create(const Session::Context& context,
                                                               uid_t user) {
  std::unique_ptr<ScratchEnd> end(new ScratchEnd);
  SessionResources& memory = *end->owner_.resources;
  end->owner_.uid = memory.user = user;
  // Probes have limits of their own, and count against no tenant's.
  end->owner_.account = std::make_shared<Account>("probe", Limits());
  memory.device = context.devices.NewView();

  const auto region = std::make_shared<Region>();
  region->id = 1;
  region->endpoint = end->endpoint_.id;
  region->address = kScratchAddress;
  region->length = kBytes;
  ASSIGN_OR_RETURN(base::UniqueFd file, base::CreateSealedMemory("npulink-probe", kBytes));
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
                               TransferEnd::Done done) const {
  const std::shared_ptr<ChannelAccess> access = channel.access.lock();
  TransferRequest request{.action = action, .remote_selection = FirstBytes(bytes)};
  ASSIGN_OR_RETURN(Extents extents, owner_.resources->space.Resolve(request.remote_selection,
                                                                    access->ScopeFor("local")));
  request.end =
      std::make_shared<TransferEnd>(std::move(extents), owner_.resources, access, std::move(done));
  access->path->Start(std::move(request));
  return absl::OkStatus();
}

}  // namespace npulink::daemon
