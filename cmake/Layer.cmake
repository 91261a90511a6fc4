# spool_layer(NAME [LAYERS ...] [LIBRARIES ...]) builds src/NAME as the static library spool_NAME.
#
# src/ itself is on no include path. Each layer is seen through a folder that holds one link, to
# that layer, so "graph/node.hpp" resolves only in a layer that depends on graph.
function(spool_layer name)
  cmake_parse_arguments(ARG "" "" "LAYERS;LIBRARIES" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(window ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${window})
  file(CREATE_LINK ${folder} ${window}/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  list(TRANSFORM ARG_LAYERS PREPEND spool_)
  add_library(spool_${name} STATIC ${sources})
  target_include_directories(spool_${name} PUBLIC ${window} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(spool_${name} PUBLIC ${ARG_LAYERS} PRIVATE ${ARG_LIBRARIES})
endfunction()

# spool_library(TARGET LAYER...) makes a shared library of whole layers.
function(spool_library target)
  list(TRANSFORM ARGN PREPEND spool_ OUTPUT_VARIABLE layers)
  add_library(${target} SHARED)
  foreach(layer IN LISTS layers)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${layer}>)
  endforeach()
  target_link_libraries(${target} PRIVATE ${layers})
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  set_target_properties(${target} PROPERTIES
    LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endfunction()
