#include "client/core/api/boundary.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace npulink::internal {

absl::Status CopySized(const void* given, void* ours, size_t our_size) {
  constexpr size_t kLargestStruct = 4096;
  if (given == nullptr) return absl::InvalidArgumentError("a struct of options is NULL");
  size_t size = 0;
  std::memcpy(&size, given, sizeof(size));
  if (size == 0 || size % sizeof(size) != 0 || size > kLargestStruct) {
    return absl::InvalidArgumentError(
        absl::StrCat("a struct's field `size` is ", size, "; set it to the struct's sizeof"));
  }
  const auto* const bytes = static_cast<const char*>(given);
  const size_t known = std::min(size, our_size);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    return absl::UnimplementedError(absl::StrCat("the program sets a field that libnpulink ",
                                                 npulink_version(), " lacks; upgrade the library"));
  }
  std::memcpy(ours, bytes, known);
  return absl::OkStatus();
}

absl::Status CheckFlags(uint64_t flags, uint64_t known) {
  if ((flags & ~known) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("this call of libnpulink ", npulink_version(),
                                                 " takes no flag 0x", absl::Hex(flags & ~known)));
}

absl::Status StartOperation(const npulink_endpoint& endpoint, const TaskSpec& task,
                            Deadline deadline, Deadline patience, npulink_operation** operation) {
  auto started = std::make_unique<npulink_operation>(
      npulink_operation{std::make_shared<OperationState>(endpoint.impl)});
  const base::Lock lock(endpoint.impl->tasks());
  RETURN_IF_ERROR(started->state->Begin(task, deadline, patience));
  *operation = started.release();
  return absl::OkStatus();
}

absl::Status TransferArguments::ReadFrom(const npulink_transfer* given, uint64_t known_flags) {
  ASSIGN_OR_RETURN(const npulink_transfer transfer, Read(given));
  RETURN_IF_ERROR(CheckFlags(transfer.flags, known_flags));
  ASSIGN_OR_RETURN(source, SelectionOf(transfer.source, source_parts_));
  ASSIGN_OR_RETURN(destination, SelectionOf(transfer.destination, destination_parts_));
  timeout = milliseconds(transfer.timeout_ms);
  if ((transfer.flags & NPULINK_TRANSFER_CHECKSUM) != 0) task_flags |= ipc::Task::kChecksum;
  if ((transfer.flags & NPULINK_TRANSFER_OVERLAP) != 0) task_flags |= ipc::Task::kOverlap;
  if ((transfer.flags & NPULINK_TRANSFER_CHAINED) != 0) task_flags |= ipc::Task::kChained;
  return absl::OkStatus();
}

absl::StatusOr<Selection> TransferArguments::SelectionOf(const npulink_selection& given,
                                                         Parts& parts) {
  if (given.blocks == nullptr) {
    ASSIGN_OR_RETURN(const auto ranges,
                     ArrayAt(reinterpret_cast<const Range*>(given.ranges), given.count));
    return Selection(ranges);
  }
  if (given.ranges != nullptr) {
    return absl::InvalidArgumentError("a selection has both blocks and ranges; set one to NULL");
  }
  const auto add = [&](const npulink_blocks& part) {
    RETURN_IF_ERROR(CheckFlags(part.flags, NPULINK_BLOCKS_ALL_TENSORS |
                                               NPULINK_BLOCKS_WHOLE_BLOCKS |
                                               NPULINK_BLOCKS_IN_ROWS));
    ASSIGN_OR_RETURN(const auto indices, ArrayAt(part.indices, part.index_count));
    parts.push_back({.cache = part.cache,
                     .first_tensor = part.first_tensor,
                     .tensor_count = part.tensor_count,
                     .indices = indices,
                     .offset = part.offset,
                     .length = part.length,
                     .stride = part.stride,
                     .all_tensors = (part.flags & NPULINK_BLOCKS_ALL_TENSORS) != 0,
                     .whole_blocks = (part.flags & NPULINK_BLOCKS_WHOLE_BLOCKS) != 0});
    if ((part.flags & NPULINK_BLOCKS_IN_ROWS) != 0) {
      parts.back().rows = {
          {{part.rows[0].count, part.rows[0].stride}, {part.rows[1].count, part.rows[1].stride}}};
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadEach(given.blocks, given.count, add));
  return Selection(absl::MakeConstSpan(parts));
}

}  // namespace npulink::internal
