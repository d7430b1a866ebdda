// Copies, streams and events. Queued work lands as late as it may: when somebody waits for it.

#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>

#include "tests/stand_in/books.h"

namespace npulink::stand_in {
namespace {

constexpr size_t kMostStreams = 1984;
constexpr uint32_t kIpcEvent = 0x40;

struct Stream {
  int device = 0;
  // A task is told whether to stop half-way.
  std::deque<std::function<int(bool aborted)>> tasks;
  int failure = 0;
};

struct Event {
  bool ipc = false;
  // This is null unless its latest record is still queued.
  Stream* stream = nullptr;
  uint64_t records = 0;
};

std::set<Stream*>& Streams() {
  static auto& streams = *new std::set<Stream*>;
  return streams;
}

struct Copy {
  int Check(size_t most, int kind) const {
    const Place out(to, count);
    const Place in(from, count);
    if (count > most || !out.whole || !in.whole)
      return Broken(kInvalid, "a copy stays within mapped memory");
    if (kind != (in.block != nullptr ? 2 : 0) + (out.block != nullptr ? 1 : 0))
      return Broken(kInvalid, "a copy's kind matches its pointers");
    for (const Block* block : {in.block, out.block}) {
      if (block == nullptr) continue;
      if (kind != 3 && block->from_other_device)
        return Broken(kInvalid, "no host copy goes through an import from another device");
      if (kind == 3 && block->device != CurrentDevice() &&
          !TheState().peer_access.contains({CurrentDevice(), block->device})) {
        return Broken(kNoPermission, "peer access precedes a copy between devices");
      }
    }
    return 0;
  }

  int operator()(bool aborted) const {
    const size_t bytes = aborted ? count / 2 : count;
    const Place out(to, bytes);
    const Place in(from, bytes);
    if (!out.whole || !in.whole)
      return Broken(kInvalid, "memory stays until its copies have ended");
    std::vector<std::byte> between(in.block != nullptr && out.block != nullptr ? bytes : 0);
    std::byte* const loaded = out.block != nullptr ? between.data() : static_cast<std::byte*>(to);
    if (in.block == nullptr && out.block == nullptr) std::memcpy(to, from, bytes);
    return Load(in.extents, loaded) &&
                   Store(in.block != nullptr ? loaded : static_cast<const std::byte*>(from),
                         out.extents)
               ? 0
               : kInvalid;
  }

  void* to;
  const void* from;
  size_t count;
};

int Fill(void* pointer, int32_t value, size_t count) {
  const Place place(pointer, count);
  if (place.block == nullptr || !place.whole)
    return Broken(kInvalid, "a fill stays within device memory");
  return Store(std::vector(count, static_cast<std::byte>(value)).data(), place.extents) ? 0
                                                                                        : kInvalid;
}

// A stream that has failed stays so.
int Drain(Stream& stream) {
  for (; !stream.tasks.empty(); stream.tasks.pop_front()) {
    if (stream.failure == 0) stream.failure = stream.tasks.front()(false);
  }
  return stream.failure;
}

template <typename Body>
int OnStream(Stream* stream, Body body) {
  return InContext([&]() -> int {
    if (!Streams().contains(stream) || stream->device != CurrentDevice())
      return Broken(kNoContext, "a stream is used in its own context");
    return body();
  });
}

bool IsStalled() {
  return !Setting("FOLDER").empty() && access((Setting("FOLDER") + "/stall").c_str(), F_OK) == 0;
}

}  // namespace

extern "C" {

int aclrtMemcpy(void* to, size_t most, const void* from, size_t count, int kind) {
  return InContext([&] {
    const Copy copy{to, from, count};
    if (const int code = copy.Check(most, kind)) return code;
    const Block* const out = Place(to, 1).block;
    const Block* const in = Place(from, 1).block;
    if (kind == 3 && in->device == out->device &&
        (in->kind == Block::Kind::kHandleImport || out->kind == Block::Kind::kHandleImport)) {
      return Broken(kInvalid, "no synchronous copy within a card takes a handle's import");
    }
    ++TheCounters().blocking_copies;
    return copy(false);
  });
}

int aclrtMemcpyBatch(void** to, const size_t* most, void** from, const size_t* counts,
                     size_t copies, void* /*attributes*/, size_t* /*firsts*/,
                     size_t /*attribute_count*/, size_t* failed) {
  return InContext([&] {
    for (*failed = 0; *failed < copies; ++*failed) {
      const size_t i = *failed;
      const Block* const out = Place(to[i], 1).block;
      const Block* const block = out != nullptr ? out : Place(from[i], 1).block;
      if (block == nullptr || block->imported())
        return Broken(kInvalid, "a batch takes the process's own device memory");
      const Copy copy{to[i], from[i], counts[i]};
      if (const int code = copy.Check(most[i], out != nullptr ? 1 : 2)) return code;
      if (const int code = copy(false)) return code;
    }
    return 0;
  });
}

int aclrtMemset(void* pointer, size_t most, int32_t value, size_t count) {
  return InContext([&] { return Fill(pointer, value, std::min(most, count)); });
}

int aclrtMemcpyAsync(void* to, size_t most, const void* from, size_t count, int kind,
                     Stream* stream) {
  return OnStream(stream, [&]() -> int {
    const Copy copy{to, from, count};
    if (kind == 0) return kNotSupported;
    if (const int code = copy.Check(most, kind)) return code;
    stream->tasks.emplace_back(copy);
    auto& pinned = TheBooks().pinned;
    const bool blocks = kind != 3 && Holding(pinned, kind == 1 ? from : to) == pinned.end();
    ++(blocks ? TheCounters().blocking_copies : TheCounters().queued_copies);
    return blocks ? Drain(*stream) : 0;
  });
}

int aclrtMemsetAsync(void* pointer, size_t most, int32_t value, size_t count, Stream* stream) {
  return OnStream(stream, [&] {
    stream->tasks.emplace_back(
        [=](bool /*aborted*/) { return Fill(pointer, value, std::min(most, count)); });
    return 0;
  });
}

int aclrtCreateStream(Stream** stream) {
  return InContext([&]() -> int {
    if (Streams().size() == kMostStreams) return Broken(kNoMemory, "a card has 1,984 streams");
    Streams().insert(*stream = new Stream{CurrentDevice()});
    return 0;
  });
}

int aclrtDestroyStreamForce(Stream* stream) {
  return OnStream(stream, [&] {
    const bool idle = stream->tasks.empty();
    delete Streams().extract(stream).value();
    return idle ? 0 : Broken(kInvalid, "a stream is drained or aborted before it is destroyed");
  });
}

int aclrtSynchronizeStreamWithTimeout(Stream* stream, int32_t /*timeout*/) {
  return OnStream(stream, [&] {
    ++TheCounters().waits;
    return IsStalled() ? kTimeout : Drain(*stream);
  });
}

int aclrtStreamAbort(Stream* stream) {
  return OnStream(stream, [&] {
    if (!stream->tasks.empty()) stream->tasks.front()(true);
    stream->tasks.clear();
    stream->failure = kAborted;
    return 0;
  });
}

int aclrtCreateEventExWithFlag(Event** event, uint32_t flags) {
  return InContext([&] {
    if ((flags & kIpcEvent) != 0 && flags != kIpcEvent)
      return Broken(kInvalid, "an IPC event's flag stands alone");
    *event = new Event{flags == kIpcEvent};
    return 0;
  });
}

int aclrtRecordEvent(Event* event, Stream* stream) {
  return OnStream(stream, [&] {
    event->stream = stream;
    stream->tasks.emplace_back([event, record = ++event->records](bool aborted) {
      if (!aborted && record == event->records) event->stream = nullptr;
      return 0;
    });
    return 0;
  });
}

// An event that was never recorded is complete.
int aclrtQueryEventStatus(Event* event, int* complete) {
  return InContext([&] {
    *complete = event->stream == nullptr ? 1 : 0;
    return 0;
  });
}

int aclrtSynchronizeEvent(Event* event) {
  return InContext([&] { return event->stream == nullptr ? 0 : Drain(*event->stream); });
}

int aclrtResetEvent(Event* event, Stream* stream) {
  return OnStream(stream,
                  [&] { return event->ipc ? Broken(kInvalid, "an IPC event is not reset") : 0; });
}

int aclrtEventElapsedTime(float* ms, Event* start, Event* end) {
  *ms = 0;
  return start->ipc || end->ipc ? Broken(kInvalid, "an IPC event has no time") : 0;
}

}  // extern "C"

}  // namespace npulink::stand_in
