npulink_add_test(roce_bench_test SOURCES roce_bench_test.cc DEPENDS npulinkd npulink_cli)

# Under a sanitizer, the emulated CPU is too slow for the tests' deadlines.
if(NPULINK_SANITIZE)
  return()
endif()

# Each test boots the guest once, and runs the cases of <name>.txt. The guest takes two cores.
function(npulink_add_guest_test name)
  add_test(NAME guest:${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-cases ${PROJECT_BINARY_DIR}
                                      ${CMAKE_CURRENT_SOURCE_DIR}/${name}.txt)
  set_tests_properties(guest:${name} PROPERTIES RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 660 ${ARGN})
endfunction()

npulink_add_guest_test(transport)
npulink_add_guest_test(links)
npulink_add_guest_test(more LABELS long)

add_test(NAME guest:package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-package ${PROJECT_BINARY_DIR})
set_tests_properties(guest:package PROPERTIES RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 720)
