# The command, the headers, the libraries, and a package for find_package(spool).
include(CMakePackageConfigHelpers)

install(TARGETS spool_command)
install(TARGETS spool spool_runtime spool_flutter_ml_engine EXPORT spool)
install(PROGRAMS $<TARGET_FILE:spool_flutter_ml_engine>
  DESTINATION lib/spool/flutter_ml RENAME libcuda_executor.so)
install(DIRECTORY include/spool TYPE INCLUDE)

# The libraries are shared and their headers include no others, so the targets are the whole package.
set(package_folder lib/cmake/spool)
install(EXPORT spool NAMESPACE spool:: FILE spoolConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION ${package_folder})
