// Collects the metrics of docs/monitoring.md. Nothing is done for them between scrapes but the
// counting of the statistics.

#ifndef NPULINK_DAEMON_METRICS_SCRAPE_H_
#define NPULINK_DAEMON_METRICS_SCRAPE_H_

#include <string>

namespace npulink::daemon {

struct Core;
class ThreadedDataPlane;

// Any thread but a loop's may call this. Gives Prometheus's text format. It waits two seconds at
// most for the loops, and leaves out what only a stuck one could tell. `core` must last until the
// control loop has run what was posted before this returns.
std::string Scrape(const Core& core, const ThreadedDataPlane& data_plane);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_METRICS_SCRAPE_H_
