# Compiles the clients' own copies of Abseil, Protobuf and nghttp2 from Debian's source packages.
# Debian's static libraries cannot go into a shared one.

set(NPULINK_SOURCES ${PROJECT_SOURCE_DIR}/.cache/sources CACHE PATH
    "Where Debian's source packages are unpacked")

function(npulink_fetch_sources failure)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/deploy/fetch-sources ${NPULINK_SOURCES} ${ARGN}
                  RESULT_VARIABLE result)
  set(${failure} ${result} PARENT_SCOPE)
endfunction()

# npulink_add_bundled(<name> <package> SOURCES <file>... INCLUDES <folder>...)
function(npulink_add_bundled name package)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;INCLUDES")
  list(TRANSFORM arg_SOURCES PREPEND ${NPULINK_SOURCES}/${package}/)
  list(TRANSFORM arg_INCLUDES PREPEND ${NPULINK_SOURCES}/${package}/)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${arg_INCLUDES})
  target_compile_options(${name} PRIVATE -w)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
endfunction()

set(NPULINK_BUNDLED OFF)
if(NPULINK_SYSTEM_LIBRARIES OR NPULINK_SANITIZE)
  return()
endif()
set(packages libabsl-dev libnghttp2-dev libprotobuf-dev)
npulink_fetch_sources(failed ${packages})
if(failed)
  message(WARNING "Debian's source packages cannot be fetched, so the client libraries will need "
                  "this system's Abseil, Protobuf and nghttp2. -DNPULINK_SYSTEM_LIBRARIES=ON asks "
                  "for that.")
  return()
endif()
set(NPULINK_BUNDLED ON)
list(APPEND bundled_packages ${packages} libstdc++6)

set(root ${NPULINK_SOURCES}/libabsl-dev)
file(GLOB_RECURSE sources RELATIVE ${root} ${root}/absl/*.cc)
list(FILTER sources EXCLUDE REGEX
  "test|benchmark|_win|fuzzer|print_hash_of|hash_generator|/flags/|/random/|failure_signal|leak_check|scoped_set_env|mutex_nonprod")
npulink_add_bundled(bundled_abseil libabsl-dev SOURCES ${sources} INCLUDES .)

file(STRINGS ${NPULINK_SOURCES}/libprotobuf-dev/cmake/libprotobuf-lite.cmake sources
     REGEX "/src/google/.*\\.cc$")
list(TRANSFORM sources REPLACE "^.*}/" "")
npulink_add_bundled(bundled_protobuf libprotobuf-dev SOURCES ${sources} INCLUDES src)

set(root ${NPULINK_SOURCES}/libnghttp2-dev)
file(GLOB sources RELATIVE ${root} ${root}/lib/*.c)
npulink_add_bundled(bundled_http2 libnghttp2-dev SOURCES ${sources})
target_compile_definitions(bundled_http2 PRIVATE
  HAVE_ARPA_INET_H HAVE_CLOCK_GETTIME HAVE_DECL_CLOCK_MONOTONIC HAVE_NETINET_IN_H HAVE_TIME_H)
