# A shared library that exports only what <folder>/exports.map names.
function(npulink_add_vendor_library name folder)
  add_library(${name} SHARED ${ARGN})
  if(name MATCHES "^(cann_hixl|llm_datadist|metadef)$")
    set(runtime CXX_RUNTIME)
  endif()
  npulink_export(${name} ${folder}/exports.map 0 ${runtime})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
endfunction()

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
  metadef/ascend_string.cc
  datadist/batch.cc
  datadist/caches.cc
  datadist/codes.cc
  datadist/engine.cc
  datadist/geometry.cc
  datadist/groups.cc
  datadist/links.cc
  datadist/options.cc)
target_include_directories(npulink_datadist PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(npulink_datadist PUBLIC npulink npulink_cann npulink_base)

npulink_add_vendor_library(llm_datadist datadist datadist/llm_datadist.cc)
target_include_directories(llm_datadist PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(llm_datadist PRIVATE npulink_datadist)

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
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/acl/include>)
  target_link_libraries(${name} PRIVATE npulink_acl)
  # Queued callbacks hold its code, so dlclose must leave it loaded.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
endforeach()

npulink_add_vendor_library(ascend_hal hal hal/empty.cc)

# The vendor keeps AscendString here. Its samples link without it, so the C++ APIs export it too.
npulink_add_vendor_library(metadef metadef metadef/ascend_string.cc)
target_include_directories(metadef PRIVATE include)

add_subdirectory(hcomm)
add_subdirectory(hixl)
