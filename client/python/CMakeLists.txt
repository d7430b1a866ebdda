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

# Sets `built`, `installed` and `optional` for the package `name`.
macro(npulink_locate_python_package)
  set(built ${PROJECT_BINARY_DIR}/${python_folder})
  set(installed ${python_folder})
  # In a wheel, acl stays under the prefix, which comes after the vendor's on Python's path.
  if(SKBUILD AND NOT name STREQUAL "acl")
    set(installed ${SKBUILD_PLATLIB_DIR})
  endif()
  if(name STREQUAL "acl" AND NOT NPULINK_ACL_PACKAGE)
    set(optional COMPONENT acl EXCLUDE_FROM_ALL)
  endif()
endmacro()

# Builds and installs the package in the folder <name>, with its type stubs.
function(npulink_add_python_package name)
  npulink_locate_python_package()
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       ${name}/*.py ${name}/*.pyi ${name}/py.typed)
  foreach(file ${files})
    configure_file(${file} ${built}/${file} COPYONLY)
    get_filename_component(folder ${file} DIRECTORY)
    install(FILES ${file} DESTINATION ${installed}/${folder} ${optional})
  endforeach()
  endfunction()

# npulink_add_python_extension(<package> <module> SOURCES <file>... LIBRARIES <target>...)
function(npulink_add_python_extension name module)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;LIBRARIES")
  npulink_locate_python_package()
  set(target python_${name}_${module})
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
    OUTPUT_NAME ${module}
    PREFIX ""
    SUFFIX .abi3.so)
  install(TARGETS ${target} DESTINATION ${installed}/${name} ${optional})
  add_dependencies(npulink_python ${target})

  # Python prefers a module for its own version, as release 0.1.0 has left in builds and prefixes.
  set(stale ${name}/${module}.cpython-*.so)
  execute_process(COMMAND sh -c "rm -f \"$0\"/${stale}" ${built})
  install(CODE "execute_process(COMMAND sh -c [[rm -f \"$0\"/${stale}]]
                                \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${python_folder}\")")
endfunction()

foreach(name acl hixl llm_datadist npulink)
  npulink_add_python_package(${name})
endforeach()

# It holds ACL's code itself, so that a vendor's libacl_rt in the process cannot take its place.
npulink_add_python_extension(acl rt SOURCES binding/acl_rt.cc LIBRARIES npulink_acl)
npulink_add_python_extension(hixl _engine SOURCES binding/hixl.cc LIBRARIES npulink_hixl_class)
npulink_add_python_extension(llm_datadist _engine SOURCES binding/llm_datadist.cc
                             LIBRARIES npulink_config npulink_datadist)
npulink_add_python_extension(npulink _mooncake SOURCES binding/mooncake.cc LIBRARIES npulink_hixl)

find_package(dlpack CONFIG REQUIRED)
npulink_add_python_extension(npulink _core SOURCES binding/native.cc binding/native_memory.cc
                             LIBRARIES npulink dlpack::dlpack)

if(SKBUILD)
  install(FILES _npulink_programs.py DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
if(SKBUILD AND NPULINK_ACL_PACKAGE)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/npulink-acl.pth "npulink.libs/${python_folder}\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/npulink-acl.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
