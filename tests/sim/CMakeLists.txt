add_library(npulink_world STATIC
  application.cc daemon.cc network.cc session.cc timeline.cc world.cc)
target_link_libraries(npulink_world PUBLIC npulink_control_plane)
target_compile_options(npulink_world PRIVATE -O1)

add_library(simulation_main OBJECT main.cc)
target_link_libraries(simulation_main PUBLIC npulink_world)

add_executable(simulation)
target_link_libraries(simulation PRIVATE simulation_main)
set_target_properties(simulation PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME "simulation:5,000 seeds" COMMAND simulation 1 5000)

# The same with one file of the daemon replaced by a copy that has a bug of plant.cmake.
function(npulink_plant bug source finding)
  set(planted ${CMAKE_CURRENT_BINARY_DIR}/${bug}.cc)
  add_custom_command(OUTPUT ${planted}
    COMMAND ${CMAKE_COMMAND} -DBUG=${bug} -DSOURCE=${PROJECT_SOURCE_DIR}/${source}
            -DPLANTED=${planted} -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake
    DEPENDS plant.cmake ${PROJECT_SOURCE_DIR}/${source})
  add_executable(${bug} ${planted})
  target_link_libraries(${bug} PRIVATE simulation_main)
  # A unity build has the right definitions too, and the linker takes the first.
  target_link_options(${bug} PRIVATE LINKER:--allow-multiple-definition)
  set_target_properties(${bug} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME "simulation:It finds ${bug}" COMMAND ${bug} 1 5000)
  set_tests_properties("simulation:It finds ${bug}" PROPERTIES PASS_REGULAR_EXPRESSION ${finding})
endfunction()

if(NOT NPULINK_SANITIZE)
  npulink_plant(last_chunk_ends_it daemon/transfer/engine_chunks.cc "succeeded with wrong bytes")
  npulink_plant(late_answer_stays daemon/channel/channel_table.cc "has no other half|stays suspended")
  npulink_plant(one_rank_for_all daemon/handover/turns.cc "before all of its claims")
  npulink_plant(claim_ends_with_its_call daemon/handover/claim.cc "written after its fence")
  npulink_plant(newcomer_takes_the_id daemon/channel/arbiter.cc "was displaced")
  npulink_plant(handle_outlives_the_process daemon/channel/channel_table.cc
                "succeeded with wrong bytes")
  npulink_plant(order_tells_crossing daemon/link/linker.cc "links that crossed do not work")
  npulink_plant(push_fails_at_once daemon/transfer/transfer_engine.cc "written after its result")
endif()
