# What the I/O loops and workers run. It knows the messages of calls, but not gRPC.
add_library(npulink_data_plane STATIC
  calls/call_server.cc
  calls/label_table.cc
  calls/note_writer.cc
  handover/block_table.cc
  handover/claim.cc
  handover/claim_plan.cc
  handover/offer_table.cc
  handover/offered_blocks.cc
  handover/turns.cc
  memory/address_space.cc
  memory/devices.cc
  memory/extents.cc
  memory/overlap.cc
  memory/reduction.cc
  process/log.cc
  ring/arena.cc
  ring/memory_tasks.cc
  ring/ring_server.cc
  ring/runner_records.cc
  ring/task_runner.cc
  stats/failure_log.cc
  stats/hand_over_log.cc
  stats/log_limiter.cc
  stats/peer_stats.cc
  stats/reason.cc
  stats/transfer_stats.cc
  stream/scheduler.cc
  tenant/account.cc
  tenant/tenants.cc
  transfer/channel_access.cc
  transfer/checksums.cc
  transfer/chunk_io.cc
  transfer/data_path.cc
  transfer/data_plane.cc
  transfer/engine_calls.cc
  transfer/engine_cards.cc
  transfer/engine_chunks.cc
  transfer/engine_pushes.cc
  transfer/engine_stats.cc
  transfer/request.cc
  transfer/session_resources.cc
  transfer/staging.cc
  transfer/threaded_data_plane.cc
  transfer/transfer_end.cc
  transfer/transfer_engine.cc)
target_link_libraries(npulink_data_plane
  PUBLIC npulink_config npulink_driver npulink_ipc npulink_proto
  PRIVATE dep_xxhash)

# What the control loop runs. It does not know gRPC either.
add_library(npulink_control_plane STATIC
  channel/arbiter.cc
  channel/channel_log.cc
  channel/channel_table.cc
  channel/handles.cc
  channel/rendezvous.cc
  endpoint/directory.cc
  endpoint/name_table.cc
  link/journal.cc
  link/link_failures.cc
  link/linker.cc
  link/resumer.cc
  link/unlinker.cc
  peer/identity.cc
  peer/lane_plan.cc
  peer/peer.cc
  peer/peer_lane.cc
  peer/peer_table.cc
  peer/topology.cc
  session/client_socket.cc
  session/connection_limiter.cc
  session/descriptor_socket.cc
  session/segment.cc
  session/session.cc
  session/session_table.cc
  settings/diagnostics.cc
  settings/settings_file.cc
  settings/settings_writer.cc)
target_include_directories(npulink_control_plane SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_control_plane PUBLIC npulink_data_plane)

add_library(npulink_metrics STATIC metrics/metrics_server.cc metrics/page.cc metrics/scrape.cc)
target_compile_definitions(npulink_metrics PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(npulink_metrics PRIVATE npulink_control_plane dep_metrics)

# What `npulink doctor` and `npulink drain` ask of the daemon.
add_library(npulink_admin STATIC
  admin/drain.cc
  admin/inspection.cc
  admin/prober.cc
  admin/scratch_end.cc
  admin/state_files.cc
  rpc/admin_service.cc)
target_link_libraries(npulink_admin PUBLIC npulink_control_plane)

add_library(npulink_process STATIC process/systemd.cc process/watchdog.cc)
target_link_libraries(npulink_process PUBLIC npulink_data_plane)

# What stands between the daemon's sockets and gRPC.
add_library(npulink_security STATIC
  rpc/call_meter.cc
  rpc/client_connections.cc
  security/call_tagger.cc
  security/certificates.cc
  security/cluster_key.cc
  security/frame_scanner.cc
  security/peer_listener.cc
  security/rechecker.cc
  security/relay.cc
  security/tls.cc
  security/tls_session.cc
  security/tunnel.cc)
target_link_libraries(npulink_security PUBLIC npulink_control_plane dep_openssl)

add_subdirectory(discovery)

find_package(CLI11 REQUIRED)
add_executable(npulinkd
  main/daemon.cc
  main/main.cc
  process/socket_files.cc
  rpc/channel_service.cc
  rpc/hand_over_service.cc
  rpc/link_service.cc
  rpc/local_calls.cc
  rpc/local_server.cc
  rpc/peer_server.cc
  rpc/session_service.cc
  rpc/status_service.cc
  rpc/stream_service.cc
  rpc/transfer_service.cc
  settings/settings.cc)
target_compile_definitions(npulinkd PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(npulinkd PRIVATE
  npulink_discovery npulink_metrics npulink_process npulink_security npulink_admin
  npulink_control_plane npulink_stubs CLI11::CLI11)
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(settings/settings.cc PROPERTIES COMPILE_OPTIONS -O0)

# gRPC serves health checks without their descriptor, which clients of reflection need.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
set(health ${CMAKE_CURRENT_BINARY_DIR}/grpc/health/v1/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND ${PROTOC} -I ${GRPC_PROTO_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          grpc/health/v1/health.proto)
target_sources(npulinkd PRIVATE ${health}.cc)
target_include_directories(npulinkd SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
