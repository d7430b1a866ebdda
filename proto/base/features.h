// Names what a daemon may refuse when a client attaches, beside the vendor calls of its product.

#ifndef NPULINK_PROTO_BASE_FEATURES_H_
#define NPULINK_PROTO_BASE_FEATURES_H_

namespace npulink {

inline constexpr char kFindingClusterIds[] = "finding cluster ids";
inline constexpr char kAddressableDevices[] = "device memory that the CPU can address";

}  // namespace npulink

#endif  // NPULINK_PROTO_BASE_FEATURES_H_
