# The client halves of the device back ends, and what they share with the daemon's.
add_library(npulink_exporters STATIC
  ascend/ascend_exporter.cc
  ascend/vendor_acl.cc
  host/host_exporter.cc
  registry/exporters.cc)
target_link_libraries(npulink_exporters PUBLIC npulink_base ${CMAKE_DL_LIBS})

add_library(npulink_driver STATIC
  ascend/ascend_device.cc
  ascend/card_port.cc
  ascend/copy_batch.cc
  ascend/hixl_link.cc
  ascend/imports.cc
  ascend/pinned_pool.cc
  ascend/vendor_hixl.cc
  host/host_device.cc
  memory_directory.cc
  rails/multi_rail_lane.cc
  rails/rail.cc
  rails/threaded_lane.cc
  registry/registry.cc
  roce/chunk_reader.cc
  roce/chunk_server.cc
  roce/nic.cc
  roce/queue_pair.cc
  roce/records.cc
  roce/roce_transport.cc
  runtime/acceptor.cc
  runtime/blocking_pool.cc
  runtime/event_loop.cc
  runtime/worker_pool.cc
  shm/shm_transport.cc
  tcp/byte_stream.cc
  tcp/data_port.cc
  tcp/encrypted_stream.cc
  tcp/frame_reader.cc
  tcp/frame_writer.cc
  tcp/handshake.cc
  tcp/page_lender.cc
  tcp/record_cipher.cc
  tcp/sockets.cc
  tcp/tcp_transport.cc)
target_link_libraries(npulink_driver
  PUBLIC npulink_exporters
  PRIVATE dep_verbs dep_openssl)
