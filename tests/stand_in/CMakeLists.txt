# It has the vendor's name, in a folder laid out as CANN's own is.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/lib64)
add_library(stand_in_acl SHARED devices.cc memory.cc)
set_target_properties(stand_in_acl PROPERTIES OUTPUT_NAME acl_rt LIBRARY_OUTPUT_DIRECTORY ${folder})
target_include_directories(stand_in_acl PRIVATE ${PROJECT_SOURCE_DIR}
                                        INTERFACE ${PROJECT_SOURCE_DIR}/client/cann/acl/include)

npulink_add_test(device_contract_test SOURCES device_contract_test.cc
  LIBRARIES npulink_driver DEPENDS stand_in_acl)
npulink_add_test(ascend_test SOURCES ascend_test.cc
  LIBRARIES stand_in_acl npulink npulink_config llm_datadist DEPENDS npulinkd acl_rt ascendcl)
# Ahead of the folder that holds npulink's library of the same name.
set_target_properties(ascend_test PROPERTIES BUILD_RPATH ${folder})
