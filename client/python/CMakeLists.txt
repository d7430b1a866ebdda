# The python3 on PATH may not be the system's.
set(Python3_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python that builds and tests")
if(CMAKE_CROSSCOMPILING)
  file(GLOB Python3_INCLUDE_DIRS ${CMAKE_SYSROOT}/usr/include/python3.*)
else()
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()

add_library(npulink_binding STATIC binding/interpreter.cc binding/module.cc)
target_compile_definitions(npulink_binding PUBLIC Py_LIMITED_API=0x030A0000)
target_include_directories(npulink_binding SYSTEM PUBLIC ${Python3_INCLUDE_DIRS})
target_link_libraries(npulink_binding PUBLIC npulink_base)

# Under the build folder and under the prefix alike.
set(python_folder lib/python3/dist-packages)
add_custom_target(npulink_python)

# npulink_add_python_package(<name> [EXTENSION <module> SOURCES <file>... LIBRARIES <target>...])
#
# Builds and installs the package in the folder <name>, with its type stubs and, if it has one, its
# extension module <name>.<module>.
function(npulink_add_python_package name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXTENSION" "SOURCES;LIBRARIES")
  set(built ${PROJECT_BINARY_DIR}/${python_folder})
  set(installed ${python_folder})
  # In a wheel, acl stays under the prefix, which comes after the vendor's on Python's path.
  if(SKBUILD AND NOT name STREQUAL "acl")
    set(installed ${SKBUILD_PLATLIB_DIR})
  endif()
  if(name STREQUAL "acl" AND NOT NPULINK_ACL_PACKAGE)
    set(optional COMPONENT acl EXCLUDE_FROM_ALL)
  endif()
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       ${name}/*.py ${name}/*.pyi ${name}/py.typed)
  foreach(file ${files})
    configure_file(${file} ${built}/${file} COPYONLY)
    get_filename_component(folder ${file} DIRECTORY)
    install(FILES ${file} DESTINATION ${installed}/${folder} ${optional})
  endforeach()
  if(NOT arg_EXTENSION)
    return()
  endif()

  set(target python_${name})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE npulink_binding ${arg_LIBRARIES})
  npulink_link_as_client(${target})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  file(RELATIVE_PATH to_lib /${python_folder}/${name} /lib)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    # In a wheel, and under a prefix.
    INSTALL_RPATH "$ORIGIN/../npulink.libs/lib;$ORIGIN/${to_lib}"
    LIBRARY_OUTPUT_DIRECTORY ${built}/${name}
    LINK_DEPENDS ${exports}
    OUTPUT_NAME ${arg_EXTENSION}
    PREFIX ""
    SUFFIX .abi3.so)
  install(TARGETS ${target} DESTINATION ${installed}/${name} ${optional})
  add_dependencies(npulink_python ${target})

  # Python prefers a module for its own version, as release 0.1.0 has left in builds and prefixes.
  set(stale ${name}/${arg_EXTENSION}.cpython-*.so)
  execute_process(COMMAND sh -c "rm -f \"$0\"/${stale}" ${built})
  install(CODE "execute_process(COMMAND sh -c [[rm -f \"$0\"/${stale}]]
                                \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${python_folder}\")")
endfunction()

# It holds ACL's code itself, so that a vendor's libacl_rt in the process cannot take its place.
npulink_add_python_package(acl EXTENSION rt SOURCES binding/acl_rt.cc LIBRARIES npulink_acl)
npulink_add_python_package(hixl EXTENSION _engine SOURCES binding/hixl.cc LIBRARIES npulink_hixl)
npulink_add_python_package(llm_datadist EXTENSION _engine SOURCES binding/llm_datadist.cc
                           LIBRARIES npulink_datadist)

find_package(dlpack CONFIG REQUIRED)
npulink_add_python_package(npulink EXTENSION _core
  SOURCES binding/native.cc binding/native_memory.cc
  LIBRARIES npulink dlpack::dlpack)

if(SKBUILD)
  install(FILES _npulink_programs.py DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
if(SKBUILD AND NPULINK_ACL_PACKAGE)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/npulink-acl.pth "npulink.libs/${python_folder}\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/npulink-acl.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
