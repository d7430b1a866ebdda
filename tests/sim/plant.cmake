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
  set(right "ranks.size() < key.second")
  set(wrong "ranks.empty()")
elseif(BUG STREQUAL "claim_ends_with_its_call")
  # Reports a failed claim without stopping its pulls.
  set(right "if (part.pulling) part.path->Finish(part.pull, stop);")
  set(wrong "running_pulls_ = 0;")
elseif(BUG STREQUAL "newcomer_takes_the_id")
  # Lets any endpoint replace a ready link that has its cluster id.
  set(right "return holder->remote.Is(newcomer) ? nullptr : holder;")
  set(wrong "return nullptr;")
elseif(BUG STREQUAL "handle_outlives_the_process")
  # Lets work that began on a link go on with whatever replaces it.
  set(right "if (old->state != ChannelState::kFaulted && old->remote.Is(other)) handle")
  set(wrong "handle")
elseif(BUG STREQUAL "order_tells_crossing")
  # Takes the order of two calls for proof that they did not cross, although they took two
  # connections.
  set(right "!other.client && !OwnCallPrevails(endpoint, callee)")
  set(wrong "!other.client && other.id > id && !OwnCallPrevails(endpoint, callee)")
elseif(BUG STREQUAL "push_fails_at_once")
  # Reports a failed push without hearing from its destination.
  set(right "transfer.push && transfer.served")
  set(wrong "false")
endif()

file(READ ${SOURCE} text)
string(REPLACE "${right}" "${wrong}" planted "${text}")
if(planted STREQUAL text)
  message(FATAL_ERROR "${SOURCE} no longer has the place for the bug ${BUG}")
endif()
file(WRITE ${PLANTED} "${planted}")
