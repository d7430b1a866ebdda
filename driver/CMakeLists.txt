add_library(npulink_driver STATIC
  acceptor.cc
  event_loop.cc
  memory_directory.cc
  registry.cc
  worker_pool.cc
  ascend/ascend_device.cc
  ascend/imports.cc
  ascend/pinned_pool.cc
  host/host_device.cc
  rails/bundle.cc
  rails/rail.cc
  roce/chunk_reader.cc
  roce/chunk_server.cc
  roce/nic.cc
  roce/queue_pair.cc
  roce/records.cc
  roce/roce_transport.cc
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
target_link_libraries(npulink_driver PUBLIC npulink_ipc absl::flat_hash_map absl::any_invocable)
pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET libibverbs)
target_link_libraries(npulink_driver PRIVATE PkgConfig::VERBS OpenSSL::Crypto)
