# `cpack` makes two .deb files, which depend on Debian's libraries, and a tarball that carries them.

# An RPATH, unlike a RUNPATH, also serves the libraries that those load.
foreach(target spool_command spool spool_runtime spool_flutter_ml_engine)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/../lib/spool/bundled;$ORIGIN/../bundled")
endforeach()
install(CODE "set(command $<TARGET_FILE:spool_command>)" COMPONENT bundled EXCLUDE_FROM_ALL)
install(SCRIPT cmake/Bundle.cmake COMPONENT bundled EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/PackageKinds.cmake)
set(CPACK_PACKAGE_FILE_NAME spool-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Spool project")
set(CPACK_STRIP_FILES ON)

set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME spool)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The spool command, the libraries and their headers.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "spool-mpi, graphviz, libfmt-dev, libhwy-dev")
set(CPACK_DEBIAN_MPI_DESCRIPTION "The plug-in for training under mpirun.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "spool (= ${PROJECT_VERSION}), openmpi-bin")
include(CPack)
