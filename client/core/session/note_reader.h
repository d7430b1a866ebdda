// Reads the notes that the daemon has left in the ring. It needs no daemon. Any thread may call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_NOTE_READER_H_
#define NPULINK_CLIENT_CORE_SESSION_NOTE_READER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto/base/mutex.h"
#include "proto/ipc/records.h"

namespace npulink::internal {

class NoteReader {
 public:
  explicit NoteReader(ipc::NoteSlots& slots) : slots_(slots) {}

  // The result is all that came for the endpoint, in order.
  std::vector<std::string> Take(uint32_t endpoint);

 private:
  ipc::NoteSlots& slots_;
  base::Mutex mutex_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_NOTE_READER_H_
