# A tree shaped like CANN's, for programs whose own build files look under $ASCEND_HOME_PATH. Its
# lib64 is as deep as the libraries' own folders, so their run paths hold there too.
set(home lib/npulink-cann)
set(links ${CMAKE_CURRENT_BINARY_DIR}/tree)
file(REMOVE_RECURSE ${links})
file(MAKE_DIRECTORY ${links}/include ${links}/lib64 ${links}/python)

foreach(part acl comm)
  foreach(library ${${part}_libraries})
    foreach(name lib${library}.so lib${library}.so.0)
      file(CREATE_LINK ../../npulink/${part}/${name} ${links}/lib64/${name} SYMBOLIC)
    endforeach()
  endforeach()
endforeach()
file(CREATE_LINK ../../../include/npulink-cann/acl/acl ${links}/include/acl SYMBOLIC)
file(GLOB folders RELATIVE ${client}/cann/include CONFIGURE_DEPENDS ${client}/cann/include/*)
foreach(name ${folders})
  file(CREATE_LINK ../../../include/npulink-cann/comm/${name} ${links}/include/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../python3/dist-packages ${links}/python/site-packages SYMBOLIC)

# CANN has the same two folders under these names too.
foreach(name ${CMAKE_SYSTEM_PROCESSOR}-linux runtime)
  file(MAKE_DIRECTORY ${links}/${name})
  file(CREATE_LINK ../include ${links}/${name}/include SYMBOLIC)
  file(CREATE_LINK ../lib64 ${links}/${name}/lib64 SYMBOLIC)
endforeach()

# The vendor's examples link this name, which only its whole build defines as a CMake target.
file(WRITE ${links}/lib64/libacl_rt_headers.a "!<arch>\n")

install(DIRECTORY ${links}/ DESTINATION ${home})
install(FILES set_env.sh DESTINATION ${home})
