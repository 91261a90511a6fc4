# libspool_mpi.so, which train/join.cpp loads when a process joins a job. Only it links to MPI.
find_package(MPI COMPONENTS C)
if(NOT MPI_FOUND)
  return()
endif()

add_library(spool_mpi MODULE plugin.cpp)
target_include_directories(spool_mpi PRIVATE ${PROJECT_BINARY_DIR}/layers/train)
target_compile_definitions(spool_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(spool_mpi PRIVATE MPI::MPI_C Threads::Threads)
set_target_properties(spool_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(spool spool_mpi)
add_dependencies(spool_command spool_mpi)

if(SPOOL_PYTHON)
  add_dependencies(spool_python spool_mpi)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/spool)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libspool_mpi.so
    ${PROJECT_BINARY_DIR}/python/spool/libspool_mpi.so SYMBOLIC)
endif()
install(TARGETS spool_mpi LIBRARY DESTINATION $<IF:$<BOOL:${SKBUILD}>,spool,lib> COMPONENT mpi)
