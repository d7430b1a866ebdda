npulink_add_python_test(manual_test)
npulink_add_python_test(docs_test TIMEOUT 1000)
# It runs the quickstart, which configures the build again.
set_tests_properties(docs_test PROPERTIES RUN_SERIAL ON)
# A sanitizer's library would be loaded into the sandbox's own programs too.
if(NOT NPULINK_SANITIZE)
  npulink_add_python_test(container_test TIMEOUT 300)
  npulink_add_python_test(namespaces_test)
endif()
