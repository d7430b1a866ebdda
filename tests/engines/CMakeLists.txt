# They run the wheel, which no sanitizer has seen.
if(NOT NPULINK_SANITIZE)
  npulink_add_python_test(caches_test TIMEOUT 2400)
  npulink_add_python_test(vllm_test TIMEOUT 2400)
  npulink_add_python_test(walk_through_test TIMEOUT 2400)
  npulink_add_python_test(vllm_load_test TIMEOUT 3600)
  npulink_add_python_test(vllm_groups_test TIMEOUT 3600)
  npulink_add_python_test(mooncake_engines_test TIMEOUT 3600)
  npulink_add_python_test(serve_demo_test TIMEOUT 2400)
  set_tests_properties(mooncake_engines_test serve_demo_test vllm_groups_test vllm_load_test
                       walk_through_test PROPERTIES LABELS "engines;long" RUN_SERIAL ON)
  set_tests_properties(caches_test vllm_test PROPERTIES LABELS engines RUN_SERIAL ON)
endif()
