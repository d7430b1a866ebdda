// Logs links as they come, fail and go.

#ifndef NPULINK_DAEMON_CHANNEL_CHANNEL_LOG_H_
#define NPULINK_DAEMON_CHANNEL_CHANNEL_LOG_H_

#include "daemon/channel/channel_table.h"

namespace npulink::daemon {

// Keyed channels come by the million, so only their faults are logged above the level debug.
void LogChannels(driver::Executor& control, ChannelTable& channels);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_CHANNEL_LOG_H_
