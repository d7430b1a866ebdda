# Writes PLANTED, a copy of SOURCE with the bug named BUG.
if(BUG STREQUAL "last_chunk_ends_it")
  # Takes the last chunk for the end, although another rail may still carry an earlier one.
  set(right "transfer.landed += chunk.length;")
  set(wrong "transfer.landed = std::max(transfer.landed, chunk.offset + chunk.length);")
elseif(BUG STREQUAL "late_answer_stays")
  # Does not tell the other end that the caller has given up.
  set(right "caller == nullptr || caller->state == ChannelState::kFaulted")
  set(wrong "caller != nullptr && caller->state == ChannelState::kFaulted")
elseif(BUG STREQUAL "one_rank_for_all")
  # Takes the first rank's word for that of all.
  set(right "++offer.finished == offer.parts")
  set(wrong "++offer.finished > 0")
endif()

file(READ ${SOURCE} text)
string(REPLACE "${right}" "${wrong}" planted "${text}")
if(planted STREQUAL text)
  message(FATAL_ERROR "${SOURCE} no longer has the place for the bug ${BUG}")
endif()
file(WRITE ${PLANTED} "${planted}")
