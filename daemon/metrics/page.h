// The samples of one scrape.

#ifndef NPULINK_DAEMON_METRICS_PAGE_H_
#define NPULINK_DAEMON_METRICS_PAGE_H_

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <vector>

namespace npulink::daemon {

struct Metric {
  // The name is without `npulink_`.
  const char* name;
  prometheus::MetricType type;
  const char* help;
};

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Page {
 public:
  // The sample starts at zero.
  prometheus::ClientMetric& Sample(const Metric& metric, const Labels& labels);
  // This is for a counter or a gauge. Values with the same labels add up.
  void Add(const Metric& metric, const Labels& labels, double value);

  // Takes the samples of a page that has other metrics than this one.
  void Merge(Page other) { families_.merge(other.families_); }
  // The text is in Prometheus's text format.
  std::string Text() const;

 private:
  struct Family {
    Metric metric;
    std::map<Labels, prometheus::ClientMetric> samples;
  };

  std::map<std::string, Family> families_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_METRICS_PAGE_H_
