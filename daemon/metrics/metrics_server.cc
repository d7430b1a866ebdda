// prometheus-cpp's own Exposer is a like wrapper of CivetWeb. But it adds metrics that are not
// npulink's, and does not say why it cannot listen.

#include "daemon/metrics/metrics_server.h"

#include <civetweb.h>

#include <array>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

// The first, since later ones only say that it has given up. Those about bad requests are dropped.
thread_local std::string first_complaint;

int NoteComplaint(const mg_connection* /*connection*/, const char* text) {
  if (first_complaint.empty()) first_complaint = text;
  return 1;
}

int RefuseRequest(mg_connection* connection, int code) {
  mg_send_http_error(connection, code, "%s", "npulinkd serves only GET /metrics");
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const config::HostPort& address,
                                                                    Source source) {
  std::unique_ptr<MetricsServer> server(new MetricsServer(std::move(source)));
  mg_init_library(0);
  const std::string port = address.ToString();
  auto options = std::to_array<const char*>({"listening_ports", port.c_str(),  //
                                             "num_threads", "4",               //
                                             "request_timeout_ms", "5000",     //
                                             nullptr});
  const mg_callbacks callbacks{.begin_request = Answer, .log_message = NoteComplaint};
  server->context_ = mg_start(&callbacks, server.get(), options.data());
  if (server->context_ != nullptr) return server;
  return absl::UnavailableError(absl::StrCat("cannot serve metrics (", first_complaint,
                                             "); give --metrics a free port at an address of "
                                             "this host"));
}

MetricsServer::~MetricsServer() {
  if (context_ != nullptr) mg_stop(context_);
  mg_exit_library();
}

int MetricsServer::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  if (absl::NullSafeStringView(request.local_uri) != "/metrics") {
    return RefuseRequest(connection, 404);
  }
  const absl::string_view method = request.request_method;
  if (method != "GET" && method != "HEAD") return RefuseRequest(connection, 405);
  const std::string text = static_cast<const MetricsServer*>(request.user_data)->source_();
  mg_send_http_ok(connection, "text/plain; version=0.0.4; charset=utf-8",
                  static_cast<int64_t>(text.size()));
  if (method == "GET") mg_write(connection, text.data(), text.size());
  return 200;
}

}  // namespace npulink::daemon
