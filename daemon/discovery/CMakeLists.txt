set(etcd ${PROJECT_BINARY_DIR}/generated/daemon/discovery/etcd)
add_custom_command(
  OUTPUT ${etcd}.pb.cc ${etcd}.pb.h ${etcd}.grpc.pb.cc ${etcd}.grpc.pb.h
  COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} --grpc_out=${PROJECT_BINARY_DIR}/generated
          daemon/discovery/etcd.proto
  DEPENDS etcd.proto)

add_library(npulink_etcd STATIC etcd_client.cc ${etcd}.pb.cc ${etcd}.grpc.pb.cc)
target_compile_options(npulink_etcd PRIVATE -O1)
target_link_libraries(npulink_etcd PUBLIC npulink_config PRIVATE npulink_proto dep_grpc)

add_library(npulink_discovery STATIC discovery.cc options.cc records.cc registrar.cc roster.cc)
target_include_directories(npulink_discovery SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_discovery PUBLIC npulink_control_plane
                                        PRIVATE npulink_etcd)
