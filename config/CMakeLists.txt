find_path(RAPIDJSON_INCLUDE_DIR rapidjson/document.h REQUIRED)

add_library(npulink_config STATIC address.cc cluster.cc product.cc reader.cc route.cc)
target_include_directories(npulink_config PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(npulink_config SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_config PUBLIC absl::status absl::statusor absl::strings)
