#include "driver/registry.h"

#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "driver/ascend/ascend_device.h"
#include "driver/host/host_device.h"
#include "driver/roce/roce_transport.h"
#include "driver/shm/shm_transport.h"
#include "driver/tcp/tcp_transport.h"

namespace npulink::driver {
namespace {

template <typename Interface, typename... Arguments>
struct BackEnd {
  absl::string_view name;
  absl::StatusOr<std::unique_ptr<Interface>> (*open)(const Arguments&...);
};

template <typename Interface, typename... Arguments>
absl::StatusOr<std::unique_ptr<Interface>> Open(
    absl::string_view kind, absl::string_view name,
    std::initializer_list<BackEnd<Interface, Arguments...>> back_ends,
    const Arguments&... arguments) {
  std::string known;
  for (const auto& back_end : back_ends) {
    if (back_end.name == name) return back_end.open(arguments...);
    absl::StrAppend(&known, known.empty() ? "" : ", ", back_end.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no ", kind, " named '", name, "'; this build has: ", known));
}

const std::initializer_list<BackEnd<Device>> kDevices = {
    {"host", OpenHostDevice},
    {"ascend", OpenAscendDevice},
};

const std::initializer_list<BackEnd<Transport, TransportContext>> kTransports = {
    {"roce", OpenRoceTransport},
    {"shm", OpenShmTransport},
    {"tcp", OpenTcpTransport},
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name) {
  return Open("driver", name, kDevices);
}

absl::StatusOr<std::unique_ptr<Transport>> OpenTransport(absl::string_view name,
                                                         const TransportContext& context) {
  return Open("transport", name, kTransports, context);
}

std::vector<std::string> TransportNames() {
  std::vector<std::string> names;
  for (const auto& transport : kTransports) names.emplace_back(transport.name);
  return names;
}

}  // namespace npulink::driver
