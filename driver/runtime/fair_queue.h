#ifndef NPULINK_DRIVER_RUNTIME_FAIR_QUEUE_H_
#define NPULINK_DRIVER_RUNTIME_FAIR_QUEUE_H_

#include <cstdint>
#include <deque>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace npulink::driver {

// First in, first out for each owner, and the owners take turns.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return turns_.empty(); }
  size_t size() const { return size_; }

  void Push(uint64_t owner, Item item) {
    std::list<Item>& queue = queues_[owner];
    if (queue.empty()) turns_.push_back(owner);
    queue.push_back(std::move(item));
    ++size_;
  }

  // The queue must not be empty.
  Item Pop() {
    const uint64_t owner = turns_.front();
    turns_.pop_front();
    const auto queue = queues_.find(owner);
    Item item = std::move(queue->second.front());
    queue->second.pop_front();
    --size_;
    if (queue->second.empty()) {
      queues_.erase(queue);
    } else {
      turns_.push_back(owner);
    }
    return item;
  }

  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    std::erase_if(turns_, [&](uint64_t owner) {
      const auto queue = queues_.find(owner);
      size_ -= queue->second.remove_if(predicate);
      if (!queue->second.empty()) return false;
      queues_.erase(queue);
      return true;
    });
  }

 private:
  absl::flat_hash_map<uint64_t, std::list<Item>> queues_;
  std::deque<uint64_t> turns_;
  size_t size_ = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_FAIR_QUEUE_H_
