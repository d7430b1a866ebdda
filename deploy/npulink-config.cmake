# find_package(npulink) gives the target npulink::npulink.

include(CMakeFindDependencyMacro)
find_dependency(absl)
include("${CMAKE_CURRENT_LIST_DIR}/npulink-targets.cmake")
