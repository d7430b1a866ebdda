add_library(npulink_ipc STATIC ipc/bulk_copy.cc ipc/descriptors.cc ipc/futex.cc
                               ipc/locked_memory.cc ipc/mapping.cc ipc/selection.cc
                               ipc/vendor_acl.cc)
target_include_directories(npulink_ipc PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npulink_ipc PUBLIC absl::status absl::statusor absl::strings absl::span
                                         Threads::Threads ${CMAKE_DL_LIBS})

# Messages only: services are served and called through their descriptors.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(generated_sources)
foreach(name call common operator peer session stream)
  set(stem ${generated}/npulink/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
            npulink/v1/${name}.proto
    DEPENDS npulink/v1/${name}.proto npulink/v1/common.proto)
  list(APPEND generated_sources ${stem}.pb.cc)
endforeach()

# Shared, because a second copy of a generated message in one process aborts it.
add_library(npulink_proto SHARED ${generated_sources} outcome.cc versions.cc)
npulink_export(npulink_proto exports.map 0)
set_source_files_properties(versions.cc PROPERTIES
  COMPILE_DEFINITIONS "NPULINK_VERSION=\"${PROJECT_VERSION}\"")
# The generated files all have statics of the same names.
set_target_properties(npulink_proto PROPERTIES UNITY_BUILD OFF)
target_include_directories(npulink_proto SYSTEM PUBLIC ${generated})
target_include_directories(npulink_proto PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npulink_proto PUBLIC protobuf::libprotobuf absl::status
                                    PRIVATE absl::statusor absl::strings)
