npulink_add_python_test(protocol_test)
# A sanitizer adds symbols of its own.
if(NOT NPULINK_SANITIZE)
  npulink_add_python_test(symbols_test)
  add_custom_target(update_symbols
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/symbols.py ${PROJECT_BINARY_DIR})
  add_dependencies(update_symbols npulink_product)
endif()
