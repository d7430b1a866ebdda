# The flags and libraries of the vendor's samples.
add_executable(pull_kv_cache_old_abi ${PROJECT_SOURCE_DIR}/client/examples/pull_kv_cache.cc
                                     acl_headers.c)
target_compile_options(pull_kv_cache_old_abi PRIVATE
  -Wall -Wextra -Wmissing-field-initializers -Wpedantic -Werror -Wfloat-equal -ftrapv -O2)
target_compile_definitions(pull_kv_cache_old_abi PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
target_link_libraries(pull_kv_cache_old_abi PRIVATE llm_datadist acl_rt ascend_hal)
set_target_properties(pull_kv_cache_old_abi PROPERTIES
  C_STANDARD 11
  CXX_STANDARD 14
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

npulink_add_test(conformance_test
  SOURCES app.cc party.cc fault_test.cc instance_test.cc library_test.cc link_test.cc
          transfer_test.cc
  LIBRARIES llm_datadist acl_rt ${CMAKE_DL_LIBS}
  DEPENDS npulinkd ascendcl pull_kv_cache_old_abi
  TIMEOUT 120)
