set(etcd ${PROJECT_BINARY_DIR}/generated/daemon/discovery/etcd.pb)
add_custom_command(
  OUTPUT ${etcd}.cc ${etcd}.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated
          daemon/discovery/etcd.proto
  DEPENDS etcd.proto)

add_library(npulink_etcd STATIC etcd_client.cc ${etcd}.cc)
target_link_libraries(npulink_etcd PUBLIC npulink_config PRIVATE npulink_proto PkgConfig::GRPC)

add_library(npulink_discovery STATIC discovery.cc options.cc records.cc registrar.cc roster.cc)
target_include_directories(npulink_discovery SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_discovery PUBLIC npulink_control_plane
                                        PRIVATE npulink_etcd absl::cleanup)
