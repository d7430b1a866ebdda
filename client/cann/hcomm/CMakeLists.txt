# It links no ACL library, since a program on Ascend hardware keeps the vendor's.
npulink_add_vendor_library(hcomm .
  address.cc
  api_channels.cc
  api_primitives.cc
  api_resources.cc
  calls.cc
  channel.cc
  channel_table.cc
  local_endpoint.cc
  memory.cc
  thread.cc)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH cann)
target_include_directories(hcomm PUBLIC $<BUILD_INTERFACE:${cann}/include>
                                        $<BUILD_INTERFACE:${cann}/include/hcomm>)
target_link_libraries(hcomm PRIVATE npulink npulink_cann npulink_base)
