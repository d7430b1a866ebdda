#include "daemon/metrics/page.h"

#include <prometheus/text_serializer.h>

namespace npulink::daemon {

prometheus::ClientMetric& Page::Sample(const Metric& metric, const Labels& labels) {
  return families_.try_emplace(metric.name, Family{metric}).first->second.samples[labels];
}

void Page::Add(const Metric& metric, const Labels& labels, double value) {
  prometheus::ClientMetric& sample = Sample(metric, labels);
  (metric.type == prometheus::MetricType::Counter ? sample.counter.value : sample.gauge.value) +=
      value;
}

std::string Page::Text() const {
  std::vector<prometheus::MetricFamily> all;
  for (const auto& [name, family] : families_) {
    all.push_back({"npulink_" + name, family.metric.help, family.metric.type});
    for (const auto& [labels, sample] : family.samples) {
      all.back().metric.emplace_back(sample).label = labels;
    }
  }
  return prometheus::TextSerializer().Serialize(all);
}

}  // namespace npulink::daemon
