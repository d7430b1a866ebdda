// One LLM-DataDist instance's endpoints: where it listens, and which clusters it is linked to.

#ifndef NPULINK_CLIENT_CANN_DATADIST_LINKS_H_
#define NPULINK_CLIENT_CANN_DATADIST_LINKS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cann/datadist/groups.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"

namespace npulink::datadist {

enum class LinkStyle {
  // One link serves both ends, and a normal unlink removes it for both.
  kShared,
  // The vendor's `hixl` backend: each end may link for itself, and unlinks only what it linked.
  kOnePerEnd,
};

// How a step reaches its cluster.
struct Route {
  uint64_t cluster_id = 0;
  // From Links::Resolve, for work of several steps; or 0 for whichever leads there.
  ChannelId channel{};
};

// Thread-safe. The calls are those of Endpoint and Mailbox, which state their contracts.
class Links {
 public:
  static absl::StatusOr<std::unique_ptr<Links>> Open(const Session& session,
                                                     const EndpointOptions& options,
                                                     LinkStyle style);

  void Close();

  // An empty name stops listening. A name with the present port changes nothing.
  absl::Status Listen(const std::string& name);

  std::vector<absl::Status> Link(absl::Span<const LinkTarget> targets,
                                 std::chrono::milliseconds timeout);
  std::vector<absl::Status> Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                   std::chrono::milliseconds timeout);
  bool UnlinkNeedsName(UnlinkMode mode) const { return mode != UnlinkMode::kForce && !dialler_; }

  Groups& groups() { return *groups_; }

  absl::Status RegisterCache(uint64_t id, const CacheLayout& layout);
  absl::Status UnregisterCache(uint64_t id);

  absl::StatusOr<ChannelId> Resolve(uint64_t cluster_id, std::chrono::milliseconds timeout);
  absl::Status Pull(const Route& route, const Selection& remote, const Selection& local,
                    std::chrono::milliseconds timeout);
  absl::Status Push(const Route& route, const Selection& local, const Selection& remote,
                    std::chrono::milliseconds timeout);
  absl::Status Copy(const Selection& source, const Selection& destination,
                    std::chrono::milliseconds timeout);

  absl::Status Publish(const std::string& name, const std::string& value);
  absl::Status Retract(const std::string& name);
  absl::StatusOr<std::vector<std::string>> TakeConsumed();
  absl::StatusOr<std::string> LookUp(const Route& route, const std::string& name,
                                     std::chrono::milliseconds timeout);
  absl::Status Consume(const Route& route, const std::string& name, const std::string& value,
                       std::chrono::milliseconds timeout);

 private:
  Links() = default;

  // Files a link of `dialler_` under the id that the program gave, or else undoes it.
  absl::Status Adopt(const LinkTarget& target, const LinkResult& result,
                     std::chrono::milliseconds timeout);
  bool HasOtherInstance(uint64_t cluster_id, ChannelId link, std::chrono::milliseconds timeout);

  // Runs `call` on a group's channel to the cluster, or else on the link.
  absl::Status Reach(const Route& route, absl::FunctionRef<absl::Status(Endpoint&, Target)> call);
  absl::Status OnEachEndpoint(absl::FunctionRef<absl::Status(Endpoint&)> call);
  // The endpoint that holds the route's link, if there is one, and its name for that.
  std::pair<Endpoint*, Target> Toward(const Route& route);

  std::unique_ptr<Endpoint> endpoint_;
  // With kOnePerEnd, a second endpoint keeps the links made here apart from the accepted ones.
  std::unique_ptr<Endpoint> dialler_;
  std::unique_ptr<Groups> groups_;

  base::Mutex name_mutex_;
  std::string name_ ABSL_GUARDED_BY(name_mutex_);

  // The links of `dialler_`, by the ids that the program gave them.
  base::Mutex dialled_mutex_;
  std::map<uint64_t, LinkTarget> dialled_ ABSL_GUARDED_BY(dialled_mutex_);
};

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_LINKS_H_
