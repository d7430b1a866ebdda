# A shared library that exports only what <folder>/exports.map names.
function(npulink_add_vendor_library name folder)
  add_library(${name} SHARED ${ARGN})
  if(name MATCHES "^(cann_hixl|llm_datadist|metadef)$")
    set(runtime CXX_RUNTIME)
  endif()
  npulink_export(${name} ${folder}/exports.map 0 ${runtime})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
endfunction()

# Gives the users of a library its headers: those of `acl`, or of `comm` for all the rest.
function(npulink_vendor_headers name part)
  set(comm ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  set(acl ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/acl/include)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${${part}}/${ARGN}>
                                            $<INSTALL_INTERFACE:include/npulink-cann/${part}/${ARGN}>)
endfunction()

# The vendor keeps this in libmetadef. Its samples link without that, so the C++ APIs export it too.
add_library(npulink_ascend_string STATIC metadef/ascend_string.cc)
target_include_directories(npulink_ascend_string PUBLIC include ${PROJECT_SOURCE_DIR})

# The state that the vendor libraries share within a process.
npulink_add_vendor_library(npulink_cann common
  common/contexts.cc
  common/current_device.cc
  common/handle_table.cc
  common/last_error.cc
  common/listeners.cc
  common/reports.cc
  common/runtime.cc
  common/stream_handles.cc)
target_include_directories(npulink_cann PRIVATE acl/include)
target_link_libraries(npulink_cann PRIVATE npulink npulink_base)

# LLM-DataDist, apart from the language that calls it.
add_library(npulink_datadist STATIC
  datadist/batch.cc
  datadist/caches.cc
  datadist/codes.cc
  datadist/engine.cc
  datadist/geometry.cc
  datadist/groups.cc
  datadist/links.cc
  datadist/options.cc)
target_link_libraries(npulink_datadist PUBLIC npulink_hixl)

npulink_add_vendor_library(llm_datadist datadist adxl/adxl_engine.cc datadist/llm_datadist.cc)
npulink_vendor_headers(llm_datadist comm)
target_include_directories(llm_datadist PRIVATE acl/include)
target_link_libraries(llm_datadist PRIVATE npulink_datadist npulink_hixl_class)

# ACL goes by two names, and a process may load both. So this code keeps no state: that belongs in
# npulink_cann.
add_library(npulink_acl OBJECT
  acl/arguments.cc
  acl/callbacks.cc
  acl/device.cc
  acl/errors.cc
  acl/event.cc
  acl/init.cc
  acl/memory.cc
  acl/stream.cc)
target_include_directories(npulink_acl PUBLIC acl/include ${PROJECT_SOURCE_DIR})
target_link_libraries(npulink_acl PUBLIC npulink npulink_cann npulink_base)
foreach(name acl_rt ascendcl)
  npulink_add_vendor_library(${name} acl)
  npulink_vendor_headers(${name} acl)
  target_link_libraries(${name} PRIVATE npulink_acl)
  # Queued callbacks hold its code, so dlclose must leave it loaded.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
endforeach()

npulink_add_vendor_library(ascend_hal hal hal/empty.cc)

npulink_add_vendor_library(metadef metadef metadef/ascend_string.cc)
npulink_vendor_headers(metadef comm)

add_subdirectory(hcomm)
add_subdirectory(hixl)
