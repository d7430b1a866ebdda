# Links everything so that it runs on any distribution with glibc 2.28 or later.
#
# The code is compiled as ever. It is then linked to the glibc in NPULINK_MANYLINUX_SYSROOT, so that
# a symbol which that lacks is an error here, and to static copies of all other libraries.

if(NOT NPULINK_BUNDLED)
  message(FATAL_ERROR "A manylinux build needs Debian's source packages")
endif()

# Debian has no static form of these two.
npulink_fetch_sources(failed libcivetweb-dev prometheus-cpp-dev)
if(failed)
  message(FATAL_ERROR "Debian's source packages cannot be fetched")
endif()
npulink_add_bundled(static_civetweb libcivetweb-dev SOURCES src/civetweb.c)
target_compile_definitions(static_civetweb PRIVATE NO_CGI NO_FILES NO_SSL USE_IPV6)
npulink_add_bundled(static_prometheus prometheus-cpp-dev
  SOURCES core/src/serializer.cc core/src/text_serializer.cc)
set(metrics_for_programs static_civetweb static_prometheus)

add_library(verbs_loader STATIC ${CMAKE_CURRENT_LIST_DIR}/verbs_loader.cc)
set(verbs_for_programs verbs_loader)

set(folder ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
file(GLOB archives ${folder}/libabsl_*.a)
list(FILTER archives EXCLUDE REGEX "test|flags")
foreach(name address_sorting cares crypto gpr grpc grpc++ grpc++_reflection nghttp2 protobuf re2 ssl
             upb xxhash z)
  list(APPEND archives ${folder}/lib${name}.a)
endforeach()
list(JOIN archives , archives)
add_library(static_libraries INTERFACE)
target_link_libraries(static_libraries INTERFACE -Wl,--start-group,${archives},--end-group)
foreach(name abseil grpc http2 openssl protobuf xxhash)
  set(${name}_for_programs static_libraries)
endforeach()
list(APPEND bundled_packages libc-ares-dev libcivetweb-dev libgrpc++-dev libre2-dev libssl-dev
                             libxxhash-dev prometheus-cpp-dev zlib1g-dev)

add_library(glibc_2_28 OBJECT ${CMAKE_CURRENT_LIST_DIR}/glibc_2_28.c)
link_libraries(glibc_2_28)

set(glibc ${NPULINK_MANYLINUX_SYSROOT})
add_link_options(--sysroot=${glibc} -B${glibc}/usr/lib64 -L${glibc}/usr/lib64 -L${glibc}/lib64
  -static-libstdc++ LINKER:--gc-sections
  # The compiler's libgcc_s is for a later glibc, but the one that is loaded is the host's own.
  LINKER:--allow-shlib-undefined)
# The static libgcc has the conversions of float16, which an old libgcc_s lacks.
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -lgcc -Wl,--no-as-needed -ldl -lpthread -lrt")
