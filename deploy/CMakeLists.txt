# The installed layout. Every path but the unit's is relative to the prefix, so a prefix can be moved.

# The vendor's names go in private folders, so that they never shadow a real CANN.
set(acl_libdir lib/npulink/acl)
set(comm_libdir lib/npulink/comm)

# npulink_install(<folder> <target>... [EXPORT <set>]) installs targets that find the libraries in
# lib/ from where they are.
function(npulink_install folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXPORT" "")
  file(RELATIVE_PATH to_lib /${folder} /lib)
  set_target_properties(${arg_UNPARSED_ARGUMENTS} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_lib}")
  if(SKBUILD AND NOT folder STREQUAL "bin")
    install(TARGETS ${arg_UNPARSED_ARGUMENTS} LIBRARY DESTINATION ${folder} NAMELINK_SKIP)
    # A wheel cannot hold links, so the name that the linker looks for is a script.
    foreach(target ${arg_UNPARSED_ARGUMENTS})
      set(script ${CMAKE_CURRENT_BINARY_DIR}/lib${target}.so)
      file(GENERATE OUTPUT ${script} CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:${target}>)\n")
      install(FILES ${script} DESTINATION ${folder})
    endforeach()
  else()
    install(TARGETS ${ARGN} DESTINATION ${folder})
  endif()
  add_dependencies(npulink_product ${arg_UNPARSED_ARGUMENTS})
endfunction()

# All that is installed, without the tests.
add_custom_target(npulink_product)
# client/python installs its own packages.
add_dependencies(npulink_product npulink_python)

npulink_install(bin npulinkd npulink_cli npulink_hardware_check)
# The demo and the benchmark are programs of the vendor's API.
set_property(TARGET npulink_cli APPEND PROPERTY INSTALL_RPATH
             $ORIGIN/../${acl_libdir} $ORIGIN/../${comm_libdir})
# The old kind of run path comes before LD_LIBRARY_PATH, which CANN points at its own libraries.
target_link_options(npulink_cli PRIVATE LINKER:--disable-new-dtags)
npulink_install(lib npulink EXPORT npulink-targets)
npulink_install(lib npulink_cann EXPORT npulink-targets)
set(acl_libraries acl_rt ascendcl ascend_hal metadef)
set(comm_libraries llm_datadist cann_hixl hcomm)
npulink_install(${acl_libdir} ${acl_libraries} EXPORT npulink-targets)
npulink_install(${comm_libdir} ${comm_libraries} EXPORT npulink-targets)

set(client ${PROJECT_SOURCE_DIR}/client)
install(DIRECTORY ${client}/include/ DESTINATION include)
install(DIRECTORY ${client}/cann/acl/include/ DESTINATION include/npulink-cann/acl)
install(DIRECTORY ${client}/cann/include/ DESTINATION include/npulink-cann/comm)

install(FILES ${PROJECT_SOURCE_DIR}/config/numa_config.schema.json
              ${PROJECT_SOURCE_DIR}/config/settings.schema.json DESTINATION share/npulink)
# These describe the local socket, for clients that do not use reflection.
foreach(name common operator session stream)
  install(FILES ${PROJECT_SOURCE_DIR}/proto/npulink/v1/${name}.proto
          DESTINATION share/npulink/proto/npulink/v1)
endforeach()
install(FILES prometheus/alerts.yml DESTINATION share/npulink)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/config/examples DESTINATION share/npulink)

# A wheel cannot hold the links of which this tree is made.
if(NOT SKBUILD)
  add_subdirectory(cann_home)
  set(ascend_home_variable "ascend_home=\${prefix}/lib/npulink-cann")
endif()

foreach(name npulink npulink-c npulink-cann npulink-cann-comm)
  configure_file(pkgconfig/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endforeach()

# These are the notices of the bundled libraries, and the licences that they refer to.
set(notices share/doc/npulink/bundled)
if(SKBUILD)
  set(notices ${SKBUILD_METADATA_DIR}/licenses)
endif()
foreach(package ${bundled_packages})
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${notices} RENAME ${package}.txt
          OPTIONAL)
endforeach()
if(SKBUILD)
  install(FILES /usr/share/common-licenses/Apache-2.0 /usr/share/common-licenses/GPL-3
          DESTINATION ${notices} OPTIONAL)
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(npulink-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES npulink-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/npulink-config-version.cmake
        DESTINATION lib/cmake/npulink)
set_target_properties(npulink PROPERTIES EXPORT_NAME c)
install(EXPORT npulink-targets NAMESPACE npulink:: DESTINATION lib/cmake/npulink)

# The pages are made by running the programs.
if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(manual)
endif()
add_subdirectory(systemd)
add_subdirectory(debian)
