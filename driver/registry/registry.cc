#include "driver/registry/registry.h"

#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "driver/ascend/ascend_device.h"
#include "driver/host/host_device.h"
#include "driver/roce/roce_transport.h"
#include "driver/shm/shm_transport.h"
#include "driver/tcp/tcp_transport.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

template <typename Interface, typename... Arguments>
struct BackEnd {
  absl::string_view name;
  absl::StatusOr<std::unique_ptr<Interface>> (*open)(const Arguments&...);
};

template <typename Entry>
absl::StatusOr<Entry> FindBackEnd(absl::string_view kind, absl::string_view name,
                                  std::initializer_list<Entry> back_ends) {
  std::string known;
  for (const auto& back_end : back_ends) {
    if (back_end.name == name) return back_end;
    absl::StrAppend(&known, known.empty() ? "" : ", ", back_end.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no ", kind, " named '", name, "'; this build has: ", known));
}

const std::initializer_list<BackEnd<Device, DeviceOptions>> kDevices = {
    {"host", OpenHostDevice},
    {"ascend", OpenAscendDevice},
};

const std::initializer_list<BackEnd<Transport, TransportContext>> kTransports = {
    {"roce", OpenRoceTransport},
    {"shm", OpenShmTransport},
    {"tcp", OpenTcpTransport},
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name,
                                                   const DeviceOptions& options) {
  ASSIGN_OR_RETURN(const auto back_end, FindBackEnd("driver", name, kDevices));
  return back_end.open(options);
}

absl::Status CheckDeviceName(absl::string_view name) {
  return FindBackEnd("driver", name, kDevices).status();
}

absl::StatusOr<std::unique_ptr<Transport>> OpenTransport(absl::string_view name,
                                                         const TransportContext& context) {
  ASSIGN_OR_RETURN(const auto back_end, FindBackEnd("transport", name, kTransports));
  return back_end.open(context);
}

std::vector<std::string> TransportNames() {
  std::vector<std::string> names;
  for (const auto& transport : kTransports) names.emplace_back(transport.name);
  return names;
}

}  // namespace npulink::driver
