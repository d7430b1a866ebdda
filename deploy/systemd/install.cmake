# Runs while installing, since only then is the prefix known. `from` is this folder.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
string(REPLACE "%" "%%" bindir "${prefix}/bin")
set(unit "${prefix}/lib/systemd/system/npulinkd.service")
message(STATUS "Installing: $ENV{DESTDIR}${unit}")
configure_file("${from}/npulinkd.service.in" "$ENV{DESTDIR}${unit}" @ONLY NO_SOURCE_PERMISSIONS)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")

# Only the prefixes where systemd finds the unit reach outside themselves, and none overwrites.
set(settings "$ENV{DESTDIR}/etc/npulink/settings.json")
if(prefix MATCHES "^/usr(/local)?$" AND NOT EXISTS "${settings}")
  message(STATUS "Installing: ${settings}")
  execute_process(COMMAND install -D -m 644 "${from}/settings.json" "${settings}"
                  RESULT_VARIABLE failed)
  if(failed)
    message(WARNING "npulinkd.service needs ${settings}; as root, write {} to it")
  endif()
endif()
