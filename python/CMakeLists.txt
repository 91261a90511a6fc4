# The module spool._core. It holds the layers themselves, so the package needs no libspool.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder})

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(spool_python NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(spool_python PRIVATE spool_cli)
# nanobind optimises for size, which suits all but the repeat call of a jitted function.
set_source_files_properties(bindings/jit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2>)

# The table of operations comes from their declarations.
file(GLOB generator_inputs CONFIGURE_DEPENDS generator/*.py ${PROJECT_SOURCE_DIR}/include/spool/ops/*)
set(table ${CMAKE_CURRENT_BINARY_DIR}/operations.inc)
add_custom_command(OUTPUT ${table} COMMAND ${Python_EXECUTABLE} -B -m generator ${table}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DEPENDS ${generator_inputs})
target_sources(spool_python PRIVATE ${table})
target_include_directories(spool_python SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(spool_python PRIVATE LINKER:--exclude-libs,ALL)

set(package ${CMAKE_CURRENT_BINARY_DIR}/spool)
set_target_properties(spool_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS spool_python LIBRARY DESTINATION spool)
else()
  # Links to the sources complete the package, so that PYTHONPATH can name this build folder.
  file(MAKE_DIRECTORY ${package}/nn)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/spool
    spool/*.py spool/*.pyi spool/py.typed)
  foreach(file IN LISTS files)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/spool/${file} ${package}/${file} SYMBOLIC)
  endforeach()
endif()
