# Not part of the build: install_test.cc builds this folder against an installed prefix.
cmake_minimum_required(VERSION 3.16)
project(vendor_consumer LANGUAGES CXX)

find_package(npulink REQUIRED)
add_executable(adxl adxl.cc)
target_link_libraries(adxl PRIVATE npulink::acl_rt npulink::ascend_hal npulink::ascendcl
                      npulink::cann_hixl npulink::hcomm npulink::llm_datadist npulink::metadef)
