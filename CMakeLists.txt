cmake_minimum_required(VERSION 3.25)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2" CACHE STRING "Flags of the default build")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of the default build")

project(npulink VERSION 0.2.0 LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(NPULINK_SYSTEM_LIBRARIES "Link the client libraries to the system's Abseil and Protobuf" OFF)
option(NPULINK_ACL_PACKAGE "Install the Python package acl" ON)
set(NPULINK_MANYLINUX_SYSROOT "" CACHE PATH "A glibc 2.28 to link to, for deploy/build-wheel")
set(NPULINK_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's compile time goes to headers, which a unity build reads once a batch.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let build folders and checkouts share what was compiled.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
                                  ${CCACHE})
endif()

# In a unity build, the full warning would see one file's names from the next.
add_compile_options(-Wall -Wextra $<IF:$<BOOL:${CMAKE_UNITY_BUILD}>,-Wshadow=local,-Wshadow>
                    -Wno-missing-field-initializers)
# The linker can then drop what a client library does not use of its bundled code.
add_compile_options(-ffunction-sections -fdata-sections)
if(NPULINK_SANITIZE)
  add_compile_options(-fsanitize=${NPULINK_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${NPULINK_SANITIZE})
else()
  # A library that uses a folder it does not link fails here, not at run time.
  string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-undefined")
endif()

include(deploy/cmake/dependencies.cmake)

# Gives a client library its versioned name, and hides all that the version script does not name.
# `soversion` rises only when a public symbol goes or changes its meaning.
function(npulink_export target script soversion)
  set(configured ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  configure_file(${script} ${configured} @ONLY)
  target_link_options(${target} PRIVATE LINKER:--version-script=${configured})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${configured} SOVERSION ${soversion})
  # A wheel cannot hold links, so there a library has only the name that the loader asks for.
  if(NOT SKBUILD)
    set_target_properties(${target} PROPERTIES VERSION ${soversion}.${PROJECT_VERSION})
  endif()
  npulink_link_as_client(${target} ${ARGN})
endfunction()

add_subdirectory(proto)
add_subdirectory(config)
add_subdirectory(driver)
add_subdirectory(daemon)
add_subdirectory(client)
add_subdirectory(deploy)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
