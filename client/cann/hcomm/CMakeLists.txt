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
npulink_vendor_headers(hcomm comm)
npulink_vendor_headers(hcomm comm hcomm)
target_link_libraries(hcomm PRIVATE npulink npulink_cann npulink_base)
