# `cpack` in the build folder makes the Debian package of what `cmake --install` installs.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "npulink <root@localhost>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "KV cache transfer between the processes of an LLM cluster")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
The daemon npulinkd with its systemd units, the npulink command, and the
client libraries, headers and Python packages. Programs written for
LLM-DataDist, HIXL, HCOMM and ACL streams run on it too.")
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

# With DESTDIR, the unit sees the real prefix and the settings reach /etc.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
# Naming the component keeps the manifest of the user's own installation as it is.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} npulink Unspecified /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/finish-tree.cmake)

# So that packages of programs that link these libraries find their dependency.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "python3 (>= 3.10~), systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, python3-numpy")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, pkgconf")

set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
