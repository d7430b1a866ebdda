find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

add_library(npulink_base STATIC base/bulk_copy.cc base/futex.cc base/locked_memory.cc
                                base/mapping.cc base/text.cc base/threads.cc)
target_include_directories(npulink_base PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(npulink_base SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_base PUBLIC absl::status absl::statusor absl::strings absl::span
                                          Threads::Threads)

add_library(npulink_ipc STATIC ipc/descriptors.cc ipc/selection.cc)
target_link_libraries(npulink_ipc PUBLIC npulink_base)

find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(messages)
set(services)
foreach(name call common operator peer session stream)
  set(stem ${generated}/npulink/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} --grpc_out=${generated}
            npulink/v1/${name}.proto
    DEPENDS npulink/v1/${name}.proto npulink/v1/common.proto)
  list(APPEND messages ${stem}.pb.cc)
  if(NOT name MATCHES "call|common")
    list(APPEND services ${stem}.grpc.pb.cc)
  endif()
endforeach()

# This is shared, because a second copy of a generated message in one process aborts it.
add_library(npulink_proto SHARED ${messages} kv_layout.cc outcome.cc versions.cc)
npulink_export(npulink_proto exports.map 0)
set_source_files_properties(versions.cc PROPERTIES
  COMPILE_DEFINITIONS "NPULINK_VERSION=\"${PROJECT_VERSION}\"")
# The generated files all have statics of the same names.
set_target_properties(npulink_proto PROPERTIES UNITY_BUILD OFF)
target_include_directories(npulink_proto SYSTEM PUBLIC ${generated})
target_include_directories(npulink_proto PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npulink_proto PUBLIC protobuf::libprotobuf absl::status PRIVATE npulink_base)

# The stubs take far longer to optimise than to run, and share the time for gRPC's headers.
add_library(npulink_stubs STATIC ${services})
set_target_properties(npulink_stubs PROPERTIES UNITY_BUILD ON)
target_compile_options(npulink_stubs PRIVATE -O0)
target_link_libraries(npulink_stubs PUBLIC npulink_proto PkgConfig::GRPC)
