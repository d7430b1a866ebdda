# The libraries that npulink uses, each as a target dep_<name>.
#
# Code that clients and programs share is compiled once. Which copy of a library it gets is decided
# where it is linked: a client library has its own, hidden, and a program has the system's.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(OpenSSL 3 REQUIRED)
# From release 22 on, only Protobuf's own description names what it needs of Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/document.h REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(abseil_for_programs
  absl::any_invocable absl::btree absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set
  absl::inlined_vector absl::node_hash_map absl::random_random absl::span absl::status
  absl::statusor absl::str_format absl::strings absl::time)
set(protobuf_for_programs protobuf::libprotobuf)
set(http2_for_programs PkgConfig::NGHTTP2)
set(grpc_for_programs ${GRPC_REFLECTION_LIBRARY} PkgConfig::GRPC)
set(metrics_for_programs PkgConfig::PROMETHEUS ${CIVETWEB_LIBRARY})
set(openssl_for_programs OpenSSL::SSL OpenSSL::Crypto)
set(verbs_for_programs PkgConfig::VERBS)
set(xxhash_for_programs PkgConfig::XXHASH)

# The Debian packages whose code ends up in what is installed.
set(bundled_packages libcli11-dev libdlpack-dev rapidjson-dev)
include(${CMAKE_CURRENT_LIST_DIR}/bundled.cmake)
if(NPULINK_MANYLINUX_SYSROOT)
  include(${PROJECT_SOURCE_DIR}/deploy/wheel/manylinux.cmake)
endif()

foreach(name abseil grpc http2 metrics openssl protobuf verbs xxhash)
  add_library(dep_${name} INTERFACE)
  if(TARGET bundled_${name})
    set(is_client $<BOOL:$<TARGET_PROPERTY:NPULINK_CLIENT>>)
    # The headers are the system's either way, so that all code is compiled alike.
    target_link_libraries(dep_${name} INTERFACE $<${is_client}:$<LINK_ONLY:bundled_${name}>>)
    foreach(library ${${name}_for_programs})
      target_link_libraries(dep_${name} INTERFACE $<$<NOT:${is_client}>:$<LINK_ONLY:${library}>>)
    endforeach()
  elseif(NPULINK_BUNDLED)
    foreach(library ${${name}_for_programs})
      target_link_libraries(dep_${name} INTERFACE $<LINK_ONLY:${library}>)
    endforeach()
  else()
    target_link_libraries(dep_${name} INTERFACE ${${name}_for_programs})
  endif()
endforeach()

# npulink_link_as_client(<target> [CXX_RUNTIME]) is for what is loaded into an application. It then
# needs only the C runtime; or the C++ one too, if its interface passes that library's objects.
function(npulink_link_as_client target)
  set_target_properties(${target} PROPERTIES NPULINK_CLIENT ON)
  if(NPULINK_BUNDLED)
    target_link_options(${target} PRIVATE LINKER:--gc-sections)
  endif()
  if(NPULINK_BUNDLED AND NOT "CXX_RUNTIME" IN_LIST ARGN)
    target_link_options(${target} PRIVATE -static-libstdc++)
  endif()
endfunction()
