// Serves /metrics over HTTP, on threads of its own.

#ifndef NPULINK_DAEMON_METRICS_METRICS_SERVER_H_
#define NPULINK_DAEMON_METRICS_METRICS_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "config/address.h"

struct mg_connection;
struct mg_context;

namespace npulink::daemon {

class MetricsServer {
 public:
  // Gives Prometheus's text format. Several threads may call it at once.
  using Source = std::function<std::string()>;

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const config::HostPort& address,
                                                              Source source);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  // Waits for the scrapes under way.
  ~MetricsServer();

 private:
  explicit MetricsServer(Source source) : source_(std::move(source)) {}

  static int Answer(mg_connection* connection);

  const Source source_;
  mg_context* context_ = nullptr;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_METRICS_METRICS_SERVER_H_
