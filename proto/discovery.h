// How a client learns whether its daemon can find cluster ids on other nodes.

#ifndef NPULINK_PROTO_DISCOVERY_H_
#define NPULINK_PROTO_DISCOVERY_H_

namespace npulink {

// Among the refusals of an AttachResponse unless it can.
inline constexpr char kFindingClusterIds[] = "finding cluster ids";

}  // namespace npulink

#endif  // NPULINK_PROTO_DISCOVERY_H_
