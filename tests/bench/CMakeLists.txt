add_executable(control_bench control_bench.cc echo.cc)
target_link_libraries(control_bench PRIVATE npulink_test_support hcomm acl_rt PkgConfig::GRPC
                                            absl::str_format)
set_target_properties(control_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(control_bench npulinkd)
# Only that it works: no test judges a time.
add_test(NAME "control_bench:It runs" COMMAND control_bench 20000)
