// Timing for the benchmarks. Whatever goes wrong throws, and ends the program with its text.

#ifndef NPULINK_TESTS_BENCH_MEASURE_H_
#define NPULINK_TESTS_BENCH_MEASURE_H_

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace npulink::bench {

inline void Expect(bool condition, const std::string& failure) {
  if (!condition) throw std::runtime_error(failure);
}

inline void Expect(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename Value>
Value Expect(absl::StatusOr<Value> result) {
  Expect(result.status());
  return *std::move(result);
}

template <typename Work>
double Seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

template <typename Sample>
double MedianOf(size_t count, Sample sample) {
  std::vector<double> samples(count);
  std::ranges::generate(samples, sample);
  return Median(std::move(samples));
}

}  // namespace npulink::bench

#endif  // NPULINK_TESTS_BENCH_MEASURE_H_
