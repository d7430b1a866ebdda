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
  install(TARGETS ${ARGN} DESTINATION ${folder})
  add_dependencies(npulink_product ${arg_UNPARSED_ARGUMENTS})
endfunction()

# All that is installed, without the tests.
add_custom_target(npulink_product)
# client/python installs its own packages.
add_dependencies(npulink_product npulink_python)

npulink_install(bin npulinkd npulink_cli)
# The demo and the benchmark are programs of the vendor's API.
set_property(TARGET npulink_cli APPEND PROPERTY INSTALL_RPATH
             $ORIGIN/../${acl_libdir} $ORIGIN/../${comm_libdir})
# The old kind of run path comes before LD_LIBRARY_PATH, which CANN points at its own libraries.
target_link_options(npulink_cli PRIVATE LINKER:--disable-new-dtags)
npulink_install(lib npulink EXPORT npulink-targets)
npulink_install(lib npulink_cann npulink_proto)
npulink_install(${acl_libdir} acl_rt ascendcl ascend_hal metadef)
npulink_install(${comm_libdir} llm_datadist cann_hixl hcomm)

add_subdirectory(manual)

set(client ${PROJECT_SOURCE_DIR}/client)
install(DIRECTORY ${client}/include/ DESTINATION include)
install(DIRECTORY ${client}/cann/acl/include/ DESTINATION include/npulink-cann/acl)
install(DIRECTORY ${client}/cann/include/ DESTINATION include/npulink-cann/comm)

install(FILES ${PROJECT_SOURCE_DIR}/config/numa_config.schema.json DESTINATION share/npulink)
install(FILES prometheus/alerts.yml DESTINATION share/npulink)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/config/examples DESTINATION share/npulink)

foreach(name npulink npulink-cann npulink-cann-comm)
  configure_file(pkgconfig/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(npulink-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES npulink-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/npulink-config-version.cmake
        DESTINATION lib/cmake/npulink)
install(EXPORT npulink-targets NAMESPACE npulink:: DESTINATION lib/cmake/npulink)

add_subdirectory(systemd)
add_subdirectory(debian)
