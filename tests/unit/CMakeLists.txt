npulink_add_test(config_test
  SOURCES address_test.cc config/corpus_test.cc config/property_test.cc config/reader_test.cc
          config/route_test.cc config/sample.cc config/text_test.cc
  LIBRARIES npulink_config)
target_include_directories(config_test SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
npulink_add_test(driver_test
  SOURCES driver/bulk_copy_test.cc driver/multi_rail_lane_test.cc driver/encrypted_stream_test.cc
          driver/lane_fixture.cc driver/scheduling_test.cc
          driver/memory_directory_test.cc driver/roce_test.cc driver/tcp_test.cc
          driver/transport_contract_test.cc
  LIBRARIES npulink_driver CORE)
set(client_memory address_set.cc region_table.cc span_allocator.cc)
list(TRANSFORM client_memory PREPEND ${PROJECT_SOURCE_DIR}/client/core/memory/)
npulink_add_test(client_test SOURCES client_memory_test.cc ${client_memory}
  LIBRARIES npulink npulink_proto CORE)
npulink_add_test(daemon_core_test
  SOURCES daemon/address_space_test.cc daemon/channel_state_test.cc daemon/data_plane_test.cc
          daemon/link_failures_test.cc daemon/open_reads_test.cc daemon/overlap_test.cc
          daemon/ring_layout_test.cc daemon/stream_scheduler_test.cc
          ${PROJECT_SOURCE_DIR}/daemon/link/link_failures.cc
  LIBRARIES npulink_data_plane CORE)
npulink_add_test(security_test SOURCES daemon/call_tagger_test.cc
  LIBRARIES npulink_security dep_http2 CORE)
