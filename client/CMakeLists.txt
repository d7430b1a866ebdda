# The connection to the daemon, which the CLI uses without a session.
add_library(npulink_control STATIC core/control.cc)
target_link_libraries(npulink_control PUBLIC npulink_ipc npulink_proto PRIVATE PkgConfig::GRPC)

add_library(npulink SHARED
  core/attachment.cc
  core/endpoint.cc
  core/fork_guard.cc
  core/memory.cc
  core/session.cc
  core/span_allocator.cc
  core/staging_server.cc
  core/task_ring.cc)
target_include_directories(npulink PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include>)
target_link_libraries(npulink PUBLIC absl::status absl::statusor absl::span
                              PRIVATE npulink_control absl::flat_hash_map absl::random_random)

add_subdirectory(cann)
add_subdirectory(cli)
