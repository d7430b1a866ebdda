# Man pages and shell completion, made from what the built programs print for --help.
set(share ${PROJECT_BINARY_DIR}/share)

function(npulink_add_manual target name section)
  set(outputs man/man${section}/${name}.${section} bash-completion/completions/${name}
              zsh/vendor-completions/_${name})
  foreach(output ${outputs})
    cmake_path(GET output PARENT_PATH folder)
    install(FILES ${share}/${output} DESTINATION share/${folder})
  endforeach()
  list(TRANSFORM outputs PREPEND ${share}/)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
            $<TARGET_FILE:${target}> ${section} ${PROJECT_VERSION} ${share}
    DEPENDS ${target} completion.bash.in generate.py help_text.py ${name}.${section}.in)
  add_custom_target(${name}_manual ALL DEPENDS ${outputs})
  add_dependencies(npulink_product ${name}_manual)
endfunction()

npulink_add_manual(npulink_cli npulink 1)
npulink_add_manual(npulinkd npulinkd 8)
