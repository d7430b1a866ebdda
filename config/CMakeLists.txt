add_library(npulink_config STATIC
  address.cc
  blueprint.cc
  cluster.cc
  definitions.cc
  fields.cc
  format.cc
  grammar.cc
  hccn.cc
  json.cc
  lenient.cc
  product.cc
  rank_table_reader.cc
  rank_table_writer.cc
  reader.cc
  report.cc
  resolver.cc
  route.cc
  schema.cc
  text.cc)
target_include_directories(npulink_config PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(npulink_config SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(npulink_config PUBLIC npulink_base)
