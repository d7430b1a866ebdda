add_library(stand_in_common OBJECT books.cc devices.cc memory.cc sharing.cc streams.cc)
set_target_properties(stand_in_common PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
target_include_directories(stand_in_common PUBLIC ${PROJECT_SOURCE_DIR})

# Each has the vendor's names, in a folder laid out as CANN's own is.
function(npulink_add_stand_in suffix folder)
  add_library(stand_in_acl${suffix} SHARED release.cc)
  target_link_libraries(stand_in_acl${suffix} PRIVATE stand_in_common)
  target_include_directories(stand_in_acl${suffix}
    INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/client/cann/acl/include)
  add_library(stand_in_hixl${suffix} MODULE hixl.cc)
  target_link_libraries(stand_in_hixl${suffix} PRIVATE stand_in_acl${suffix})
  target_include_directories(stand_in_hixl${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/client/cann/include)
  set_target_properties(stand_in_acl${suffix} PROPERTIES OUTPUT_NAME acl_rt)
  set_target_properties(stand_in_hixl${suffix} PROPERTIES OUTPUT_NAME cann_hixl)
  set_target_properties(stand_in_acl${suffix} stand_in_hixl${suffix} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder} UNITY_BUILD OFF
    COMPILE_DEFINITIONS "${ARGN}")
  add_dependencies(stand_ins stand_in_hixl${suffix})
endfunction()

add_custom_target(stand_ins)
npulink_add_stand_in("" lib64 STAND_IN_HAS_900 STAND_IN_HAS_910)
npulink_add_stand_in(_900 9.0/lib64 STAND_IN_HAS_900)
npulink_add_stand_in(_850 8.5/lib64)

npulink_add_test(device_contract_test SOURCES device_contract_test.cc
  LIBRARIES npulink_driver DEPENDS stand_in_acl)
npulink_add_test(ascend_test SOURCES ascend_test.cc ascend_hcomm_test.cc
  LIBRARIES stand_in_acl npulink npulink_config llm_datadist hcomm DEPENDS npulinkd acl_rt ascendcl)
# Ahead of the folder that holds npulink's library of the same name.
set_target_properties(ascend_test PROPERTIES BUILD_RPATH ${CMAKE_CURRENT_BINARY_DIR}/lib64)
npulink_add_test(card_paths_test SOURCES card_paths_test.cc TIMEOUT 240
  LIBRARIES npulink_card_party npulink_control
  DEPENDS npulinkd npulink_cli npulink_hardware_check stand_ins)
npulink_add_python_test(torch_npu_test)
