add_library(npulink_echo OBJECT echo.cc)
target_link_libraries(npulink_echo PUBLIC npulink_test_support dep_grpc)

add_executable(control_bench control_bench.cc)
target_link_libraries(control_bench PRIVATE npulink_echo hcomm acl_rt)
set_target_properties(control_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(control_bench npulinkd)
# Only that it works: no test judges a time.
add_test(NAME "control_bench:It runs" COMMAND control_bench 20000)

add_executable(hand_over_bench hand_over_bench.cc)
target_link_libraries(hand_over_bench PRIVATE npulink npulink_test_support)
set_target_properties(hand_over_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(hand_over_bench npulinkd)

add_executable(config_bench config_bench.cc)
target_link_libraries(config_bench PRIVATE npulink_config)
target_include_directories(config_bench SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
# RapidJSON's bare parse is compiled here, and must be as well optimised as the reader.
target_compile_options(config_bench PRIVATE -O2)
set_target_properties(config_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME "config_bench:It runs" COMMAND config_bench 4)

add_library(python_bench_cpp MODULE python_bench_cpp.cc)
target_link_libraries(python_bench_cpp PRIVATE npulink dep_abseil)
target_include_directories(python_bench_cpp PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(python_bench_cpp PRIVATE -O2)
set_target_properties(python_bench_cpp PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
npulink_add_python_test(python_bench_test)

add_executable(service_bench service_bench.cc service_party.cc)
target_link_libraries(service_bench PRIVATE npulink_echo llm_datadist)
target_compile_options(service_bench PRIVATE -O1)
set_target_properties(service_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(service_bench npulinkd)

pkg_check_modules(UCX IMPORTED_TARGET ucx)
if(UCX_FOUND)
  add_executable(transfer_bench lending_mover.cc transfer_bench.cc ucx_mover.cc wheel_mover.cc)
  target_link_libraries(transfer_bench PRIVATE npulink_harness npulink_test_base PkgConfig::UCX)
  target_compile_options(transfer_bench PRIVATE -O2)
  set_target_properties(transfer_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(transfer_bench npulinkd)
  npulink_add_python_test(comparison_test TIMEOUT 400)
endif()
