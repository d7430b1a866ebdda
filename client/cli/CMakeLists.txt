# What it takes to start daemons on one machine. The tests use it too.
add_library(npulink_launch STATIC harness/loopback.cc process/spawn.cc)
target_link_libraries(npulink_launch PUBLIC npulink_ipc)

add_library(npulink_testbed STATIC harness/process.cc harness/testbed.cc harness/wire.cc)
target_link_libraries(npulink_testbed PUBLIC npulink_launch PRIVATE npulink_control npulink_proto)

# What `npulink demo`, `npulink bench` and the benchmarks under tests/ measure with.
add_library(npulink_harness STATIC
  harness/baselines.cc
  harness/datadist_mover.cc
  harness/harness.cc
  harness/pool.cc
  harness/rdma.cc
  harness/worker.cc
  harness/workload.cc)
target_link_libraries(npulink_harness PUBLIC npulink_testbed
                                      PRIVATE npulink_control npulink_proto llm_datadist acl_rt dep_verbs)

add_library(npulink_cli_output STATIC doctor/findings.cc output/json.cc output/text.cc)
target_compile_definitions(npulink_cli_output PUBLIC RAPIDJSON_HAS_STDSTRING=1)
target_include_directories(npulink_cli_output SYSTEM PUBLIC ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_cli_output PUBLIC npulink_config npulink_proto)

# These use CANN's ACL, so they must link none of npulink's vendor libraries.
add_library(npulink_card_party STATIC hardware/card_cache.cc hardware/party.cc)
target_link_libraries(npulink_card_party PUBLIC npulink npulink_exporters npulink_testbed)
add_executable(npulink_hardware_check hardware/main.cc hardware/survey.cc)
set_target_properties(npulink_hardware_check PROPERTIES OUTPUT_NAME npulink-hardware-check)
target_compile_definitions(npulink_hardware_check PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(npulink_hardware_check PRIVATE npulink_card_party npulink_cli_output)

add_library(npulink_certs OBJECT certs/authority.cc commands/certs.cc)
target_compile_definitions(npulink_certs PRIVATE RAPIDJSON_HAS_STDSTRING=1)
target_include_directories(npulink_certs SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_certs PRIVATE npulink_config npulink_ipc
                                            dep_openssl)

find_package(CLI11 REQUIRED)
add_executable(npulink_cli
  command.cc
  commands/bench.cc
  commands/channels.cc
  commands/config.cc
  commands/config_init.cc
  commands/demo.cc
  commands/handovers.cc
  commands/links.cc
  commands/settings.cc
  commands/status.cc
  commands/streams.cc
  commands/top.cc
  config/graphviz.cc
  config/matrix.cc
  config/overview.cc
  config/picture.cc
  config/report.cc
  main.cc
  measuring.cc
  top/activity.cc
  top/screen.cc)
set_target_properties(npulink_cli PROPERTIES OUTPUT_NAME npulink)
target_compile_definitions(npulink_cli PRIVATE RAPIDJSON_HAS_STDSTRING=1)
target_include_directories(npulink_cli SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_cli PRIVATE npulink_config npulink_control npulink_proto npulink_harness CLI11::CLI11)
# Objects, since nothing refers to a command but its own registration.
add_library(npulink_cli_admin OBJECT
  commands/doctor.cc
  commands/drain.cc
  doctor/node_checks.cc
  doctor/peer_checks.cc
  doctor/socket_checks.cc
  doctor/work_checks.cc)
target_compile_definitions(npulink_cli_admin PRIVATE RAPIDJSON_HAS_STDSTRING=1)
target_include_directories(npulink_cli_admin SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_cli_admin PRIVATE npulink_config npulink_control npulink_proto)
target_link_libraries(npulink_cli PRIVATE npulink_cli_admin npulink_cli_output)
target_link_libraries(npulink_cli PRIVATE npulink_certs)
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS "NPULINK_VERSION=\"${PROJECT_VERSION}\"")
