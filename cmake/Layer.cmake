# spool_layer(NAME [LAYERS ...] [LIBRARIES ...] [SMALL REGEX]) builds src/NAME as the static library
# spool_NAME. The files that match SMALL run seldom, and are compiled for size.
#
# src/ itself is on no include path. Each layer is seen through a folder that holds one link, to
# that layer, so "graph/node.hpp" resolves only in a layer that depends on graph.
function(spool_layer name)
  cmake_parse_arguments(ARG "" "SMALL" "LAYERS;LIBRARIES" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(window ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${window})
  file(CREATE_LINK ${folder} ${window}/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  list(TRANSFORM ARG_LAYERS PREPEND spool_)
  add_library(spool_${name} STATIC EXCLUDE_FROM_ALL)
  if(ARG_SMALL)
    set(small ${sources})
    list(FILTER small INCLUDE REGEX "/${name}/(${ARG_SMALL})[^.]*\\.cpp$")
    list(REMOVE_ITEM sources ${small})
    add_library(spool_${name}_small OBJECT EXCLUDE_FROM_ALL ${small})
    foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
      set_property(TARGET spool_${name}_small
        PROPERTY ${property} $<TARGET_PROPERTY:spool_${name},${property}>)
    endforeach()
    target_compile_options(spool_${name}_small PRIVATE $<$<CONFIG:Release>:-Os>)
    list(APPEND sources $<TARGET_OBJECTS:spool_${name}_small>)
  endif()
  target_sources(spool_${name} PRIVATE ${sources})
  target_include_directories(spool_${name} PUBLIC ${window} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(spool_${name} PUBLIC ${ARG_LAYERS} PRIVATE ${ARG_LIBRARIES})
endfunction()

# spool_library(TARGET PUBLIC_NAME [EXPORTS MAP] LAYERS ...) makes a library of whole layers, which
# users link as spool::PUBLIC_NAME. With a version script for its symbols it is shared.
function(spool_library target public_name)
  cmake_parse_arguments(ARG "" "EXPORTS" "LAYERS" ${ARGN})
  list(TRANSFORM ARG_LAYERS PREPEND spool_)
  if(ARG_EXPORTS)
    add_library(${target} SHARED)
    target_link_libraries(${target} PRIVATE ${ARG_LAYERS})
    cmake_path(ABSOLUTE_PATH ARG_EXPORTS)
    # Its threads, and what it keeps for each of the host's, outlive a dlclose.
    target_link_options(${target} PRIVATE LINKER:--version-script,${ARG_EXPORTS} LINKER:-z,nodelete)
    if(NOT SPOOL_SANITIZE)
      target_link_options(${target} PRIVATE LINKER:--no-undefined)
    endif()
    # A C interface only grows, so no release changes its soname.
    set_target_properties(${target} PROPERTIES
      VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${ARG_EXPORTS})
  else()
    add_library(${target} STATIC)
  endif()
  foreach(layer IN LISTS ARG_LAYERS)
    foreach(part ${layer} ${layer}_small)
      if(TARGET ${part})
        target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
      endif()
    endforeach()
  endforeach()
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX EXPORT_NAME ${public_name})
  add_library(spool::${public_name} ALIAS ${target})
endfunction()
