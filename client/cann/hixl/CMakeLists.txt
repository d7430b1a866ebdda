# The Python package holds this code too. It links no ACL library, since a program on Ascend
# hardware keeps the vendor's.
add_library(npulink_hixl OBJECT
  ../metadef/ascend_string.cc
  connect_pool.cc
  connections.cc
  engine.cc
  hixl.cc
  options.cc
  regions.cc
  requests.cc)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH cann)
target_include_directories(npulink_hixl PUBLIC ${cann}/include ${PROJECT_SOURCE_DIR})
target_include_directories(npulink_hixl SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_hixl PUBLIC npulink npulink_cann npulink_base)

npulink_add_vendor_library(cann_hixl .)
target_include_directories(cann_hixl PUBLIC $<BUILD_INTERFACE:${cann}/include>)
target_link_libraries(cann_hixl PRIVATE npulink_hixl)
