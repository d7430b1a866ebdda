# The connection to the daemon, which the CLI uses without a session.
add_library(npulink_control STATIC core/control.cc core/socket_access.cc)
target_link_libraries(npulink_control PUBLIC npulink_ipc npulink_proto PRIVATE PkgConfig::GRPC)

add_library(npulink SHARED
  core/address_set.cc
  core/attachment.cc
  core/callback_pool.cc
  core/calls.cc
  core/channels.cc
  core/claim.cc
  core/connection.cc
  core/element_type.cc
  core/endpoint.cc
  core/exports.cc
  core/fork_guard.cc
  core/free_bytes.cc
  core/head_plan.cc
  core/heap.cc
  core/labels.cc
  core/line.cc
  core/memory_sharing.cc
  core/note_reader.cc
  core/noticeboard.cc
  core/objects.cc
  core/offer.cc
  core/operand.cc
  core/operation.cc
  core/pages.cc
  core/region_table.cc
  core/replay.cc
  core/session.cc
  core/shared_ring.cc
  core/silence.cc
  core/span_allocator.cc
  core/staging_server.cc
  core/stream.cc
  core/stream_callbacks.cc
  core/stream_ledger.cc
  core/task_ring.cc
  core/task_watcher.cc
  core/threads.cc
  core/visible_devices.cc)
target_include_directories(npulink PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include>)
target_link_libraries(npulink PUBLIC absl::status absl::statusor absl::span
                              PRIVATE npulink_control)
npulink_export(npulink core/exports.map 1)

add_subdirectory(cann)
add_subdirectory(cli)
add_subdirectory(python)
