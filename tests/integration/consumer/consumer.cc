// Links two endpoints, pulls a block and unlinks, with only the installed native library.

#include <npulink/endpoint.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

namespace {

void MustSucceed(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::_Exit(1);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  MustSucceed(result.status());
  return *std::move(result);
}

}  // namespace

int main() {
  constexpr std::chrono::seconds kTimeout(15);
  std::string source = "a block of a KV cache";
  std::string destination(source.size(), '-');
  const npulink::LinkTarget target{1, "127.0.0.1:26000"};

  const npulink::Session session = Must(npulink::Session::Attach());
  const auto prefill = Must(npulink::Endpoint::Open(session, {0, target.cluster_id, target.name}));
  const auto decode = Must(npulink::Endpoint::Open(session, {1, 2, ""}));
  MustSucceed(prefill->RegisterCache(1, {{source.data()}, 1, source.size()}));
  MustSucceed(decode->RegisterCache(1, {{destination.data()}, 1, destination.size()}));

  const std::vector<uint64_t> indices = {0};
  const std::vector<npulink::Blocks> blocks = {{1, 0, 1, indices, 0, source.size()}};
  const npulink::Selection selection = absl::MakeConstSpan(blocks);
  MustSucceed(decode->Link({target}, kTimeout).at(0));
  MustSucceed(decode->Pull(target.cluster_id, selection, selection, kTimeout));
  MustSucceed(decode->Unlink({target}, npulink::UnlinkMode::kBothEnds, kTimeout).at(0));
  std::cout << destination << '\n';
}
