# It links no ACL library, since a program on Ascend hardware keeps the vendor's.
add_library(npulink_hixl STATIC
  connect_pool.cc
  connections.cc
  engine.cc
  options.cc
  regions.cc
  requests.cc)
target_include_directories(npulink_hixl SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_hixl PUBLIC npulink npulink_ascend_string npulink_cann npulink_base)

# ADXL and the Python package hold the class too.
add_library(npulink_hixl_class OBJECT hixl.cc)
target_link_libraries(npulink_hixl_class PUBLIC npulink_hixl)

npulink_add_vendor_library(cann_hixl .)
npulink_vendor_headers(cann_hixl comm)
target_link_libraries(cann_hixl PRIVATE npulink_hixl_class)
