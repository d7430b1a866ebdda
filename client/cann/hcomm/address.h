// Turns what two ends say of each other into the key under which the daemons join them.

#ifndef NPULINK_CLIENT_CANN_HCOMM_ADDRESS_H_
#define NPULINK_CLIENT_CANN_HCOMM_ADDRESS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "hcomm/hcomm_channel.h"
#include "npulink/channel.h"
#include "npulink/session.h"

namespace npulink::hcomm {

// Where an endpoint is found: at an IP address, or at a device of this node.
struct Address {
  static absl::StatusOr<Address> Of(const EndpointDesc& description, const Session& session);

  // As keys show it: 10.0.0.1, [fd00::1] or npu3.
  std::string label;
  // Empty for a device.
  std::string ip;
  // Compares as the address does.
  std::string order;
};

// The device of this node that a description names, if it names one.
std::optional<int> DeviceOf(const EndpointDesc& description, const Session& session);

// What the channels between two addresses at one port have in common.
class Pairing {
 public:
  static absl::StatusOr<Pairing> Between(const EndpointDesc& local, const HcommChannelDesc& channel,
                                         const Session& session);

  // Whether the two descriptions give the same Pairing.
  static bool Alike(const HcommChannelDesc& a, const HcommChannelDesc& b);

  // The key is name@server:port<client. A name that is not printable ASCII is given in hexadecimal,
  // with # for the @.
  ChannelOptions Named(absl::string_view name) const;

 private:
  std::string place_;
  std::string remote_ip_;
  bool dials_ = false;
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_ADDRESS_H_
