option(NPULINK_FUZZ "Build the libFuzzer programs, which needs Clang" OFF)
set(NPULINK_FUZZ_SECONDS 600 CACHE STRING "How long each fuzzer runs as a test")
if(NPULINK_FUZZ AND NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "NPULINK_FUZZ needs Clang: configure a new folder with CXX=clang++-16")
endif()
add_custom_target(fuzzers)

# npulink_add_fuzzer(<name> <library>...)
#
# Builds <build>/tests/<name> from <name>.cc, guided by its coverage of the libraries, and runs it
# as a test with the label "fuzz". It starts from the files in the folder <name>, if any, and
# keeps what it learns and finds in the build folder. Without NPULINK_FUZZ it is only compiled, lest
# it rot.
function(npulink_add_fuzzer name)
  if(NOT NPULINK_FUZZ)
    add_library(${name} OBJECT ${name}.cc)
    target_link_libraries(${name} PRIVATE ${ARGN})
    target_compile_options(${name} PRIVATE -O0)
    return()
  endif()

  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  foreach(target ${name} ${ARGN})
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link -Wno-unknown-warning-option
      -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/sanitizer_ignorelist.txt)
  endforeach()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(fuzzers ${name})

  set(learnt ${CMAKE_CURRENT_BINARY_DIR}/${name}.corpus)
  file(MAKE_DIRECTORY ${learnt})
  file(GLOB seeds LIST_DIRECTORIES true ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  add_test(NAME ${name} COMMAND ${name} -max_total_time=${NPULINK_FUZZ_SECONDS} -timeout=10
                                -len_control=0 ${learnt} ${seeds})
  set_tests_properties(${name} PROPERTIES LABELS fuzz)
endfunction()

npulink_add_fuzzer(config_fuzzer npulink_config)
npulink_add_fuzzer(ring_fuzzer npulink_data_plane npulink_driver npulink_ipc)
npulink_add_fuzzer(lane_fuzzer npulink_data_plane npulink_driver npulink_ipc)
npulink_add_fuzzer(peer_fuzzer npulink_world npulink_control_plane)
