# npulink_add_vendor_sample(<example> <library> [<source>...]) builds <example>_old_abi with the
# flags and libraries of the vendor's samples.
function(npulink_add_vendor_sample example library)
  set(name ${example}_old_abi)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/client/examples/${example}.cc ${ARGN})
  target_compile_options(${name} PRIVATE
    -Wall -Wextra -Wmissing-field-initializers -Wpedantic -Werror -Wfloat-equal -ftrapv -O2)
  target_compile_definitions(${name} PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
  target_link_libraries(${name} PRIVATE ${library} acl_rt ascend_hal)
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11
    CXX_STANDARD 14
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()
npulink_add_vendor_sample(pull_kv_cache llm_datadist acl_headers.c)
npulink_add_vendor_sample(hixl_read cann_hixl)

npulink_add_test(conformance_test
  SOURCES app.cc party.cc acl_product_test.cc fault_test.cc instance_test.cc library_test.cc
          link_test.cc transfer_test.cc
  LIBRARIES llm_datadist acl_rt ${CMAKE_DL_LIBS}
  DEPENDS npulinkd ascendcl cann_hixl metadef pull_kv_cache_old_abi
  TIMEOUT 120)

npulink_add_test(acl_test
  SOURCES acl_fixture.cc acl_failure_test.cc acl_runtime_test.cc acl_stream_test.cc
  LIBRARIES acl_rt npulink npulink_cann ${CMAKE_DL_LIBS}
  DEPENDS npulinkd ascendcl)

npulink_add_python_test(acl_python_test)
npulink_add_python_test(datadist_python_cache_test)
npulink_add_python_test(datadist_python_link_test)
npulink_add_python_test(datadist_python_restart_test)
npulink_add_python_test(datadist_python_values_test)

# Only compiled here. A test builds it from the installed files, and runs it.
add_library(hcomm_example OBJECT ${PROJECT_SOURCE_DIR}/client/examples/hcomm_channel.c
                                 hcomm_headers.c)
target_compile_options(hcomm_example PRIVATE -Wpedantic -Werror)
target_link_libraries(hcomm_example PRIVATE hcomm acl_rt)
set_target_properties(hcomm_example PROPERTIES C_STANDARD 11 UNITY_BUILD OFF)

npulink_add_test(hcomm_test
  SOURCES app.cc party.cc hcomm_rank.cc hcomm_channel_test.cc hcomm_data_test.cc
          hcomm_reduce_test.cc hcomm_resource_test.cc
  LIBRARIES hcomm llm_datadist acl_rt
  DEPENDS npulink_product hcomm_example
  TIMEOUT 120)

npulink_add_test(hixl_test
  SOURCES app.cc party.cc hixl_node.cc hixl_connect_test.cc hixl_instance_test.cc
          hixl_transfer_test.cc
  LIBRARIES cann_hixl llm_datadist acl_rt
  DEPENDS npulinkd hixl_read_old_abi
  TIMEOUT 120)
npulink_add_python_test(hixl_python_test)
npulink_add_python_test(mooncake_test)
