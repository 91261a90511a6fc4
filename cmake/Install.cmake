# The command, the headers, the libraries, and files for find_package(spool) and pkg-config.
include(CMakePackageConfigHelpers)

# spool_pkg_config(TARGET DESCRIPTION [PRIVATE_LIBRARY...])
function(spool_pkg_config name description)
  list(TRANSFORM ARGN PREPEND " -l")
  string(JOIN "" private ${ARGN})
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(DIRECTORY include/spool TYPE INCLUDE)
install(TARGETS spool_runtime spool_runtime_static EXPORT spool)
spool_pkg_config(spool_runtime "Runs and trains Spool's tapes" ${SPOOL_RUNTIME_NEEDS})
if(NOT SPOOL_RUNTIME_ONLY)
  install(TARGETS spool_command)
  install(TARGETS spool spool_flutter_ml_engine EXPORT spool)
  spool_pkg_config(spool "${PROJECT_DESCRIPTION}")
  install(PROGRAMS $<TARGET_FILE:spool_flutter_ml_engine>
    DESTINATION lib/spool/flutter_ml RENAME libcuda_executor.so)
endif()

# The headers include no others, so the targets are the whole package.
set(package_folder lib/cmake/spool)
install(EXPORT spool NAMESPACE spool:: FILE spoolConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION ${package_folder})
