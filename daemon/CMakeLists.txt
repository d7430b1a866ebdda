# What the I/O loops and workers run. It knows the messages of calls, but not gRPC.
add_library(npulink_data_plane STATIC
  desk/desk.cc
  desk/note_writer.cc
  desk/noticeboard.cc
  desk/offer_table.cc
  desk/offered.cc
  log.cc
  memory/address_space.cc
  memory/devices.cc
  memory/extents.cc
  memory/overlap.cc
  memory/reduction.cc
  stream/arena.cc
  stream/memory_tasks.cc
  stream/ring_server.cc
  stream/scheduler.cc
  stream/task_runner.cc
  tenant/account.cc
  tenant/tenants.cc
  transfer/checksums.cc
  transfer/conduit.cc
  transfer/data_plane.cc
  transfer/fabric.cc
  transfer/failure_log.cc
  transfer/ledger.cc
  transfer/mover.cc
  transfer/mover_ledger.cc
  transfer/mover_calls.cc
  transfer/mover_pushes.cc
  transfer/path.cc
  transfer/request.cc
  transfer/side.cc
  transfer/staging.cc
  transfer/tally.cc)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
target_link_libraries(npulink_data_plane
  PUBLIC npulink_config npulink_driver npulink_proto absl::btree absl::node_hash_map absl::time
  PRIVATE PkgConfig::XXHASH absl::random_random)

# What the control loop runs. It does not know gRPC either.
add_library(npulink_control_plane STATIC
  channel/arbiter.cc
  channel/channel_table.cc
  channel/handles.cc
  channel/rendezvous.cc
  diagnostics.cc
  endpoint/directory.cc
  endpoint/name_table.cc
  link/journal.cc
  link/linker.cc
  link/resumer.cc
  link/unlinker.cc
  peer/lane_plan.cc
  peer/peer.cc
  peer/peer_lane.cc
  peer/peer_table.cc
  peer/topology.cc
  session/client_socket.cc
  session/inbox.cc
  session/session.cc
  session/session_table.cc
  settings_file.cc
  tenant/doorkeeper.cc
  trust/identity.cc)
target_link_libraries(npulink_control_plane PUBLIC npulink_data_plane absl::flat_hash_set
                                                   absl::random_random)

add_library(npulink_metrics STATIC metrics/metrics_server.cc metrics/page.cc metrics/scrape.cc)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
target_compile_definitions(npulink_metrics PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(npulink_metrics PRIVATE npulink_control_plane PkgConfig::PROMETHEUS
                                              ${CIVETWEB_LIBRARY})

# What `npulink doctor` and `npulink drain` ask of the daemon.
add_library(npulink_upkeep STATIC
  rpc/upkeep_service.cc
  upkeep/drain.cc
  upkeep/inspection.cc
  upkeep/prober.cc
  upkeep/scratch_end.cc)
target_link_libraries(npulink_upkeep PUBLIC npulink_control_plane)

pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
add_library(npulink_service STATIC service/systemd.cc service/watchdog.cc)
target_link_libraries(npulink_service PUBLIC npulink_data_plane PkgConfig::SYSTEMD)

# What stands between the daemon's sockets and gRPC.
add_library(npulink_trust STATIC
  rpc/call_meter.cc
  rpc/client_connections.cc
  rpc/relay.cc
  trust/certificates.cc
  trust/cluster_key.cc
  trust/door.cc
  trust/rechecker.cc
  trust/tls.cc
  trust/tls_session.cc
  trust/tunnel.cc)
target_link_libraries(npulink_trust PUBLIC npulink_control_plane OpenSSL::SSL absl::str_format)

add_subdirectory(discovery)

add_executable(npulinkd
  daemon.cc
  main.cc
  settings.cc
  socket_files.cc
  rpc/channel_service.cc
  rpc/local_calls.cc
  rpc/local_server.cc
  rpc/peer_server.cc
  rpc/session_service.cc
  rpc/status_service.cc
  rpc/stream_service.cc
  rpc/transfer_service.cc)
target_compile_definitions(npulinkd PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(npulinkd PRIVATE
  npulink_discovery npulink_metrics npulink_service npulink_trust npulink_upkeep
  npulink_control_plane grpc++_reflection PkgConfig::GRPC absl::str_format)

# gRPC serves health checks without their descriptor, which clients of reflection need.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
set(health ${CMAKE_CURRENT_BINARY_DIR}/grpc/health/v1/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND protobuf::protoc -I ${GRPC_PROTO_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          grpc/health/v1/health.proto)
target_sources(npulinkd PRIVATE ${health}.cc)
target_include_directories(npulinkd SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
