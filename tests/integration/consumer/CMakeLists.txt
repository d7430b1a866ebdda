# Not part of the build: install_test.cc builds this folder against an installed prefix.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(npulink REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE npulink::npulink)
