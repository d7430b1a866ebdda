# The python3 on PATH may not be the system's.
set(Python3_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python that the packages are for")
find_package(Python3 REQUIRED COMPONENTS Interpreter Development.Module)
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

# Under the build folder and under the prefix alike.
set(python_folder lib/python3/dist-packages)
add_custom_target(npulink_python)

# npulink_add_python_package(<name> [EXTENSION <module> SOURCES <file>... LIBRARIES <target>...])
#
# Builds and installs the package in the folder <name>, with its type stubs and, if it has one, its
# pybind11 module <name>.<module>.
function(npulink_add_python_package name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXTENSION" "SOURCES;LIBRARIES")
  set(built ${PROJECT_BINARY_DIR}/${python_folder})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       ${name}/*.py ${name}/*.pyi ${name}/py.typed)
  foreach(file ${files})
    configure_file(${file} ${built}/${file} COPYONLY)
    get_filename_component(folder ${file} DIRECTORY)
    install(FILES ${file} DESTINATION ${python_folder}/${folder})
  endforeach()
  if(NOT arg_EXTENSION)
    return()
  endif()

  set(target python_${name})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
  Python3_add_library(${target} MODULE WITH_SOABI binding/interpreter.cc ${arg_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE pybind11::headers ${arg_LIBRARIES})
  # pybind11 takes far longer to optimise than the calls take to run.
  target_compile_options(${target} PRIVATE -O1)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  file(RELATIVE_PATH to_lib /${python_folder}/${name} /lib)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    # In a wheel, and under a prefix.
    INSTALL_RPATH "$ORIGIN/../npulink.libs/lib;$ORIGIN/${to_lib}"
    LIBRARY_OUTPUT_DIRECTORY ${built}/${name}
    LINK_DEPENDS ${exports}
    OUTPUT_NAME ${arg_EXTENSION})
  install(TARGETS ${target} DESTINATION ${python_folder}/${name})
  add_dependencies(npulink_python ${target})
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
