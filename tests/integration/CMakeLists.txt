npulink_add_test(daemon_test
  SOURCES daemon_test.cc grpcurl_test.cc
  LIBRARIES npulink
  DEPENDS npulinkd)
npulink_add_test(install_test SOURCES install_test.cc DEPENDS npulink_product TIMEOUT 180)
npulink_add_test(cli_test SOURCES cli_test.cc LIBRARIES npulink npulink_harness
  DEPENDS npulinkd npulink_cli)
npulink_add_test(native_test
  SOURCES c_api_test.cc native_fence_test.cc native_test.cc push_fence_test.cc refusal_test.cc
  LIBRARIES npulink
  DEPENDS npulinkd
  CLIENT)
npulink_add_test(hand_over_test
  SOURCES encryption_test.cc hand_over_ranks_test.cc hand_over_relay_test.cc hand_over_test.cc
          mailbox_test.cc operation_test.cc
  LIBRARIES npulink
  DEPENDS npulinkd npulink_cli
  CLIENT)
npulink_add_test(share_test SOURCES share_test.cc LIBRARIES npulink DEPENDS npulinkd TIMEOUT 240)
npulink_add_test(recovery_test
  SOURCES acknowledged_test.cc hostile_sockets_test.cc hostile_test.cc identity_test.cc load_test.cc
          outage_test.cc reattach_test.cc resume_test.cc shortage_test.cc
  LIBRARIES npulink npulink_driver
  DEPENDS npulinkd npulink_cli
  TIMEOUT 240)
npulink_add_test(chaos_test SOURCES chaos_client.cc chaos_test.cc LIBRARIES npulink
  DEPENDS npulinkd TIMEOUT 2400)
npulink_add_test(channel_test SOURCES channel_test.cc topology_test.cc LIBRARIES npulink DEPENDS npulinkd npulink_cli)
npulink_add_test(stream_test
  SOURCES stream_operator_test.cc stream_property_test.cc stream_test.cc stream_transfer_test.cc
  LIBRARIES npulink
  DEPENDS npulinkd npulink_cli
  CLIENT)
npulink_add_test(tenant_test
  SOURCES other_user.cc quota_test.cc settings_test.cc tenant_test.cc
  LIBRARIES npulink
  DEPENDS npulinkd npulink_cli)
npulink_add_test(admin_test SOURCES admin_test.cc LIBRARIES npulink DEPENDS npulinkd npulink_cli)
npulink_add_python_test(doctor_test TIMEOUT 240)
npulink_add_python_test(drain_test TIMEOUT 240)
npulink_add_test(config_cli_test SOURCES config_cli_test.cc config_convert_test.cc
  DEPENDS npulink_cli)
npulink_add_test(rail_test SOURCES rail_test.cc LIBRARIES npulink DEPENDS npulinkd TIMEOUT 240)
# A sanitized library loads only into a sanitized program, which pip's builds and tools are not.
if(NOT NPULINK_SANITIZE)
  npulink_add_python_test(wheel_test TIMEOUT 1800)
  npulink_add_python_test(pip_install_test TIMEOUT 1800 LONG)
  npulink_add_python_test(portability_test TIMEOUT 7200 LONG)
  # They compile, on every core.
  set_tests_properties(wheel_test pip_install_test portability_test PROPERTIES RUN_SERIAL ON)
  npulink_add_python_test(old_kernel_test)
endif()
npulink_add_python_test(metrics_test TIMEOUT 240)
npulink_add_python_test(faults_test TIMEOUT 300)
npulink_add_python_test(handovers_test)
npulink_add_python_test(operator_test)
npulink_add_python_test(top_test TIMEOUT 240)
npulink_add_python_test(python_identity_test)
npulink_add_python_test(python_layouts_test)
npulink_add_python_test(python_operations_test)
npulink_add_python_test(python_process_test TIMEOUT 240)
npulink_add_python_test(python_scheduler_test)
npulink_add_python_test(python_tensors_test)
npulink_add_python_test(caller_identity_test)
npulink_add_python_test(service_test)
npulink_add_python_test(certs_test)
npulink_add_python_test(cluster_key_test TIMEOUT 240)
npulink_add_python_test(trust_test TIMEOUT 240)
npulink_add_python_test(discovery_test TIMEOUT 300)
npulink_add_python_test(discovery_outage_test TIMEOUT 300)
