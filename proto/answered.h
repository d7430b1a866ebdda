// How a client tells the daemon's own errors from gRPC's.

#ifndef NPULINK_PROTO_ANSWERED_H_
#define NPULINK_PROTO_ANSWERED_H_

namespace npulink {

// This trailing metadata marks an error as the daemon's answer. gRPC gives the same codes for a
// daemon that is lost or silent.
inline constexpr char kAnsweredKey[] = "npulink-answered";

}  // namespace npulink

#endif  // NPULINK_PROTO_ANSWERED_H_
