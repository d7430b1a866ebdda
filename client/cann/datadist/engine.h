// An initialised LLM-DataDist instance, in terms that suit any language's binding. Each transfer
// here is one native transfer, checked as a whole before a byte moves.

#ifndef NPULINK_CLIENT_CANN_DATADIST_ENGINE_H_
#define NPULINK_CLIENT_CANN_DATADIST_ENGINE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cann/datadist/caches.h"
#include "client/cann/datadist/geometry.h"
#include "client/cann/datadist/links.h"

namespace npulink::datadist {

struct Settings {
  EndpointOptions endpoint;
  LinkStyle link_style = LinkStyle::kShared;
  std::chrono::milliseconds transfer_timeout{1000};
};

// The two caches of a pull or push, and the layers that it moves.
struct Transfer {
  int64_t local_cache = 0;
  Route route;
  int64_t remote_cache = 0;
  Layers layers;
  // In place of `remote_cache`: where each remote tensor of the transfer starts.
  std::vector<uint64_t> remote_addresses;
};

struct Row {
  int64_t cache = 0;
  uint64_t index = 0;
};

using BlockList = absl::Span<const uint64_t>;

// Any thread may call it.
class Engine {
 public:
  // Also makes the device this thread's current one.
  static absl::StatusOr<std::unique_ptr<Engine>> Open(const Settings& settings);

  // Fences its memory. Calls that are under way fail.
  void Close() { links_->Close(); }

  int device() const { return settings_.endpoint.device; }
  std::chrono::milliseconds transfer_timeout() const { return settings_.transfer_timeout; }
  Links& links() { return *links_; }
  Caches& caches() { return caches_; }

  // The layers of a pull have passed CheckLayers. Without `bytes`, it takes a local row's worth.
  absl::Status PullRow(const Transfer& transfer, uint64_t remote_row, uint64_t local_row,
                       std::optional<uint64_t> bytes);
  // Cuts the remote tensors into blocks of the local size.
  absl::Status PullBlocks(const Transfer& transfer, BlockList remote, BlockList local);
  // Cuts the start of a remote row into local blocks. The last may be left short, if the length of
  // the row is known.
  absl::Status PullPieces(const Transfer& transfer, uint64_t remote_row,
                          std::optional<uint64_t> row_bytes, BlockList local);

  // The layers of a push come from PushedLayers. The remote row may be longer than the local one.
  absl::Status PushRow(const Transfer& transfer, uint64_t local_row, uint64_t remote_row);
  absl::Status PushBlocks(const Transfer& transfer, BlockList local, BlockList remote);
  // Cuts the start of a local row into remote blocks of `block_bytes`. The last may be left short.
  absl::Status PushPieces(const Transfer& transfer, uint64_t local_row, BlockList remote,
                          uint64_t block_bytes);

  // Without `bytes`, copies the rest of the source row.
  absl::Status CopyRow(const Row& source, const Row& destination, uint64_t offset,
                       std::optional<uint64_t> bytes);
  absl::Status CopyBlocks(int64_t source_cache, int64_t destination_cache, BlockList source,
                          absl::Span<const std::vector<uint64_t>> destinations);

 private:
  // The two ends of a transfer: whole local blocks, and as many bytes of each remote one.
  struct Ends {
    Blocks local;
    Blocks remote;
  };
  enum class Direction { kPull, kPush };

  Engine(const Session& session, Settings settings, std::unique_ptr<Links> links);

  absl::StatusOr<Ends> Plan(Direction direction, const Transfer& transfer, BlockList local,
                            BlockList remote) const;
  absl::Status Run(Direction direction, const Transfer& transfer, const Ends& ends);
  absl::Status Run(Direction direction, const Transfer& transfer, absl::Span<const Blocks> local,
                   absl::Span<const Blocks> remote);
  absl::Status Copy(const LocalCache& source, const LocalCache& destination, BlockList from,
                    BlockList to, uint64_t offset, uint64_t length);

  const Settings settings_;
  const std::unique_ptr<Links> links_;
  Caches caches_;
};

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_ENGINE_H_
