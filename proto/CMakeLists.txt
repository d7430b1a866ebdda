add_library(npulink_base STATIC base/bulk_copy.cc base/futex.cc base/host_names.cc
                                base/locked_memory.cc base/mapping.cc base/text.cc
                                base/threads.cc)
target_include_directories(npulink_base PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(npulink_base SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_base PUBLIC dep_abseil Threads::Threads)

add_library(npulink_ipc STATIC ipc/descriptors.cc ipc/selection.cc)
target_link_libraries(npulink_ipc PUBLIC npulink_base)

# npulink_add_messages(<target> <folder> <generator's options> <name>...) compiles .proto files, and
# the code that goes with their messages.
function(npulink_add_messages target folder options)
  file(MAKE_DIRECTORY ${folder})
  add_library(${target} STATIC kv_layout.cc outcome.cc versions.cc)
  foreach(name ${ARGN})
    set(stem ${folder}/npulink/v1/${name}.pb)
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND ${PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${options}${folder}
              npulink/v1/${name}.proto
      DEPENDS npulink/v1/${name}.proto npulink/v1/common.proto)
    target_sources(${target} PRIVATE ${stem}.cc)
    # The generated files all have statics of the same names.
    set_source_files_properties(${stem}.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
  target_compile_definitions(${target} PRIVATE NPULINK_VERSION="${PROJECT_VERSION}")
  target_include_directories(${target} SYSTEM PUBLIC ${folder})
  target_link_libraries(${target} PUBLIC npulink_base dep_protobuf)
endfunction()

set(generated ${PROJECT_BINARY_DIR}/generated)
npulink_add_messages(npulink_proto ${generated} "" call common operator peer session stream)
# The client library's messages have no descriptors, and so need only Protobuf's small runtime.
npulink_add_messages(npulink_proto_lite ${generated}-lite lite: call common operator session stream)

# The stubs take far longer to optimise than to run, and share the time for gRPC's headers.
add_library(npulink_stubs STATIC)
set_target_properties(npulink_stubs PROPERTIES UNITY_BUILD ON)
target_compile_options(npulink_stubs PRIVATE -O0)
target_link_libraries(npulink_stubs PUBLIC npulink_proto dep_grpc)

set(methods "")
foreach(name operator peer session stream)
  set(stem ${generated}/npulink/v1/${name}.grpc.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND ${PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
            --grpc_out=${generated} npulink/v1/${name}.proto
    DEPENDS npulink/v1/${name}.proto)
  target_sources(npulink_stubs PRIVATE ${stem}.cc)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS npulink/v1/${name}.proto)
  file(STRINGS npulink/v1/${name}.proto lines REGEX "^(service|  rpc) ")
  foreach(line ${lines})
    if(line MATCHES "^service ([A-Za-z]+)")
      set(service npulink.v1.${CMAKE_MATCH_1})
    elseif(line MATCHES "rpc ([A-Za-z]+)\\(([A-Za-z]+)\\)")
      string(APPEND methods "{\"npulink.v1.${CMAKE_MATCH_2}\", \"/${service}/${CMAKE_MATCH_1}\"},\n")
    endif()
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/methods/npulink/v1/methods.inc CONTENT "${methods}")
