// What a daemon did between two looks at it, as `npulink top` shows it.

#ifndef NPULINK_CLIENT_CLI_TOP_ACTIVITY_H_
#define NPULINK_CLIENT_CLI_TOP_ACTIVITY_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/output/json.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::cli {

struct Look {
  // Each of its four calls may take `timeout`.
  static absl::StatusOr<Look> At(const internal::Control& control,
                                 std::chrono::milliseconds timeout);

  std::chrono::steady_clock::time_point time;
  v1::GetStatusResponse status;
  v1::ListChannelsResponse channels;
  v1::ListTransfersResponse transfers;
  // This has only those that failed.
  v1::ListHandOversResponse hand_overs;
};

// `after` must outlive it.
class Activity {
 public:
  Activity(const Look& before, const Look& after);

  // Printable lines that fit. What is left out for want of rows is counted.
  std::vector<std::string> Lines(size_t columns, size_t rows) const;
  void Write(JsonWriter& json) const;

 private:
  struct Link {
    const v1::ChannelInfo* channel;
    // Null if it has only just attached.
    const v1::SessionInfo* session;
    // In bytes a second.
    uint64_t in;
    uint64_t out;
  };
  struct Section;

  uint64_t Rate(uint64_t before, uint64_t after) const;
  std::vector<std::string> Heading() const;
  Section Links() const;
  Section Transfers() const;
  Section Failures() const;
  Section FailedHandOvers() const;

  const Look& now_;
  const double seconds_;
  // What the totals grew by in a second.
  v1::TransferTotals rates_;
  // The busiest first, then those that are not ready.
  std::vector<Link> links_;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_TOP_ACTIVITY_H_
