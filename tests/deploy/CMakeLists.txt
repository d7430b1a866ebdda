npulink_add_python_test(manual_test)
# A sanitizer's library would be loaded into the sandbox's own programs too.
if(NOT NPULINK_SANITIZE)
  npulink_add_python_test(container_test TIMEOUT 300)
  npulink_add_python_test(namespaces_test)
endif()
