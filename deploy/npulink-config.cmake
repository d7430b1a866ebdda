# find_package(npulink) gives the target npulink::c. Where there is an Abseil, it gives
# npulink::npulink too, for the C++ API. Each vendor-compatible library has a target of its name,
# such as npulink::cann_hixl.

include("${CMAKE_CURRENT_LIST_DIR}/npulink-targets.cmake")

get_property(npulink_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if("CXX" IN_LIST npulink_languages)
  find_package(absl QUIET)
endif()
if(TARGET absl::status AND NOT TARGET npulink::npulink)
  add_library(npulink::npulink INTERFACE IMPORTED)
  target_link_libraries(npulink::npulink INTERFACE
                        npulink::c absl::cord absl::span absl::status absl::statusor)
endif()
