find_package(Catch2 2 REQUIRED)
include(Catch)
add_custom_target(core_tests)

# npulink_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [DEPENDS <program>...]
#                  [TIMEOUT <seconds>] [LONG] [CORE] [CLIENT])
#
# Builds the Catch2 program <build>/tests/<name>, linked with tests/support. Each of its cases is a
# ctest test, "<name>:<case>", that runs in a process of its own, beside others, for at most
# TIMEOUT seconds (60). DEPENDS names the programs that the cases run, such as npulinkd. The cases
# of a LONG program are left to `tests/run --full`. A case's name must not hold a semicolon.
# A CORE program starts no daemon and is linked without gRPC, so ThreadSanitizer can run it. It
# also runs a CLIENT program, with the daemons of an ordinary build.
function(npulink_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LONG;CORE;CLIENT" "TIMEOUT" "SOURCES;LIBRARIES;DEPENDS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 60)
  endif()
  set(properties TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77)
  if(arg_LONG)
    list(APPEND properties LABELS long)
  endif()

  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE npulink_test_main ${arg_LIBRARIES})
  if(arg_CORE)
    list(APPEND properties LABELS core)
    add_dependencies(core_tests ${name})
  else()
    target_link_libraries(${name} PRIVATE npulink_test_support)
  endif()
  if(arg_CLIENT)
    list(APPEND properties LABELS client)
    add_dependencies(core_tests ${name})
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(arg_DEPENDS AND NOT NPULINK_SANITIZE STREQUAL "thread")
    add_dependencies(${name} ${arg_DEPENDS})
  endif()
  catch_discover_tests(${name} TEST_PREFIX "${name}:" PROPERTIES ${properties})
endfunction()

# npulink_add_python_test(<name> [TIMEOUT <seconds>] [LONG])
#
# Makes the pytest file <name>.py one ctest test, which runs for at most TIMEOUT seconds (120). It
# can import the built packages and tests/support/npulink_testing.py.
function(npulink_add_python_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LONG" "TIMEOUT" "")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  set(environment NPULINK_BUILD=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1
    PYTHONPATH=${PROJECT_BINARY_DIR}/lib/python3/dist-packages:${PROJECT_SOURCE_DIR}/tests/support)
  if(NPULINK_SANITIZE MATCHES address)
    # The sanitizer must be loaded first, and with the C++ library. Python itself leaks at exit.
    list(APPEND environment "LD_PRELOAD=libasan.so.8 libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0)
  endif()
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider
                                ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT} ENVIRONMENT "${environment}")
  if(arg_LONG)
    set_tests_properties(${name} PROPERTIES LABELS long)
  endif()
endfunction()

# Assertions take far longer to optimise than to run.
add_compile_options(-Og)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(integration)
add_subdirectory(sim)
add_subdirectory(abi)
add_subdirectory(deploy)
add_subdirectory(conformance)
add_subdirectory(stand_in)
add_subdirectory(bench)
add_subdirectory(engines)
add_subdirectory(guest)
add_subdirectory(fuzz)
