# The connection to the daemon, which the CLI uses without a session.
add_library(npulink_control STATIC core/control/control.cc core/control/grpc_channel.cc
                                   core/control/socket_access.cc)
target_include_directories(npulink_control PRIVATE ${PROJECT_BINARY_DIR}/methods)
target_link_libraries(npulink_control PUBLIC npulink_ipc PRIVATE dep_http2 dep_protobuf)

add_library(npulink SHARED
  core/api/boundary.cc
  core/api/endpoint.cc
  core/api/error.cc
  core/api/hand_over.cc
  core/api/link.cc
  core/api/mailbox.cc
  core/api/operation.cc
  core/api/operation_state.cc
  core/api/session.cc
  core/api/stream.cc
  core/api/transfer.cc
  core/base/callback_pool.cc
  core/base/fork_guard.cc
  core/base/waiting.cc
  core/memory/address_set.cc
  core/memory/export_table.cc
  core/memory/heap.cc
  core/memory/pages.cc
  core/memory/region_table.cc
  core/memory/span_allocator.cc
  core/memory/visible_devices.cc
  core/ring/completion_thread.cc
  core/ring/operand.cc
  core/ring/shared_ring.cc
  core/ring/staging_server.cc
  core/ring/task_ring.cc
  core/ring/timed_task.cc
  core/session/channels.cc
  core/session/cleanup_budget.cc
  core/session/daemon_connection.cc
  core/session/labels.cc
  core/session/note_reader.cc
  core/session/replay.cc
  core/session/resource_table.cc
  core/session/session_connection.cc
  core/session/session_impl.cc
  core/stream/stream_callbacks.cc
  core/stream/stream_table.cc)
target_include_directories(npulink PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include>)
target_link_libraries(npulink PRIVATE npulink_control npulink_exporters npulink_proto_lite)
# Its threads may outlive a dlclose.
target_link_options(npulink PRIVATE LINKER:-z,nodelete)
npulink_export(npulink core/exports.map 1)

add_subdirectory(cann)
add_subdirectory(cli)
add_subdirectory(python)
