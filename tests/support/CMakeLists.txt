add_library(npulink_test_base STATIC child.cc files.cc process.cc verdict.cc)
target_link_libraries(npulink_test_base PUBLIC npulink_ipc npulink_launch)
add_library(npulink_test_support STATIC daemon.cc namespaces.cc relay.cc)
target_link_libraries(npulink_test_support PUBLIC npulink_test_base npulink_control npulink_proto)
set_source_files_properties(files.cc PROPERTIES COMPILE_DEFINITIONS
  "NPULINK_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";NPULINK_BINARY_DIR=\"${PROJECT_BINARY_DIR}\"")

add_library(npulink_test_main STATIC main.cc)
target_compile_options(npulink_test_main PRIVATE -O0)
target_link_libraries(npulink_test_main PUBLIC npulink_test_base Catch2::Catch2)
