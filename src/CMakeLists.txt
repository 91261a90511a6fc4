# The layers, from the bottom. The first five are the runtime.
spool_layer(core SMALL "file|foreign|forms|nearest|resources|statistics|text")
spool_layer(primitives LAYERS core)
spool_layer(tape LAYERS primitives)
spool_layer(devices LAYERS primitives LIBRARIES Threads::Threads ${CMAKE_DL_LIBS}
  SMALL "gpu/(codegen|webgpu|cuda|library|context)|registry|work")
spool_layer(vm LAYERS tape devices SMALL 
  "nan_|names|holders|capture|observer|refusals|handles|module|feedback|c_(api|break)")
spool_layer(graph LAYERS tape)
spool_layer(ops LAYERS graph)
spool_layer(compiler LAYERS ops vm)

target_link_libraries(spool_core PUBLIC fmt::fmt)
# No warm call waits on these: shape rules, plain loops, and the reading of a tape.
foreach(layer spool_primitives spool_tape)
  target_compile_options(${layer} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()
target_compile_definitions(spool_vm PRIVATE SPOOL_VERSION="${PROJECT_VERSION}")

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/tape_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/tape/tape.fbs
  DEPENDS tape/tape.fbs)
target_sources(spool_tape PRIVATE ${generated}/tape_generated.h)
target_include_directories(spool_tape SYSTEM PRIVATE
  ${generated} ${FLATBUFFERS_INCLUDE} ${XXHASH_INCLUDE})

# Highway compiles each file of simd/ once for each target. The list is short to keep the library
# small; SVE cannot hold the kernels' arrays of vectors.
target_link_libraries(spool_devices PUBLIC PkgConfig::HWY)
target_compile_definitions(spool_devices PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # Every such processor has NEON. With its dispatch, which the second name turns off, Highway would
  # want the AES instructions too, and a Raspberry Pi 4 lacks them.
  target_compile_definitions(spool_devices PUBLIC HWY_COMPILE_ONLY_STATIC TOOLCHAIN_MISS_SYS_AUXV_H)
endif()
file(GLOB simd_sources CONFIGURE_DEPENDS devices/cpu/simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-math-errno;-fno-trapping-math")
if(SPOOL_SANITIZE)
  # Unrolled and instrumented, each would take minutes to compile.
  set_property(SOURCE devices/cpu/simd/depthwise.cpp devices/cpu/simd/formulas.cpp
    APPEND PROPERTY COMPILE_OPTIONS -O0)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # The loops that the compiler vectorises need no narrower copies for their ends.
  set_property(SOURCE ${simd_sources} APPEND PROPERTY COMPILE_OPTIONS --param=vect-epilogues-nomask=0)
  set_property(SOURCE devices/cpu/simd/casts.cpp devices/cpu/simd/scalars.cpp
    APPEND PROPERTY COMPILE_OPTIONS --param=max-completely-peel-times=0)
endif()

set(runtime_layers core primitives tape devices vm)
spool_library(spool_runtime runtime EXPORTS vm/exports.map LAYERS ${runtime_layers})
spool_library(spool_runtime_static runtime_static LAYERS ${runtime_layers})
set_target_properties(spool_runtime_static PROPERTIES
  OUTPUT_NAME spool_runtime ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(SPOOL_RUNTIME_NEEDS hwy fmt stdc++ m pthread ${CMAKE_DL_LIBS})
set(SPOOL_RUNTIME_NEEDS ${SPOOL_RUNTIME_NEEDS} PARENT_SCOPE)
target_link_libraries(spool_runtime_static INTERFACE ${SPOOL_RUNTIME_NEEDS})
if(SPOOL_RUNTIME_ONLY)
  return()
endif()

spool_layer(data LAYERS devices
  LIBRARIES PkgConfig::LIBZIP PkgConfig::UTF8PROC ZLIB::ZLIB nlohmann_json::nlohmann_json)
spool_layer(onnx LAYERS compiler)
spool_layer(train LAYERS data onnx LIBRARIES nlohmann_json::nlohmann_json)
spool_layer(inspect LAYERS train LIBRARIES nlohmann_json::nlohmann_json)
spool_layer(flutter_ml LAYERS compiler LIBRARIES nlohmann_json::nlohmann_json)
spool_layer(cli LAYERS train inspect flutter_ml
  LIBRARIES CLI11::CLI11 PkgConfig::LIBEDIT nlohmann_json::nlohmann_json)

# For a PNG whose pixel is beyond its palette, stb reads what it has not set.
target_compile_options(spool_data PRIVATE -ftrivial-auto-var-init=zero)
target_include_directories(spool_data SYSTEM PRIVATE ${STB_INCLUDE})
target_include_directories(spool_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE})

file(GLOB page_files CONFIGURE_DEPENDS inspect/profile_page/*)
add_custom_command(
  OUTPUT ${generated}/profile_page.inc
  COMMAND ${CMAKE_COMMAND} -DPAGE=${CMAKE_CURRENT_SOURCE_DIR}/inspect/profile_page/page.html
    -DOUTPUT=${generated}/profile_page.inc -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
target_sources(spool_inspect PRIVATE ${generated}/profile_page.inc)
target_include_directories(spool_inspect SYSTEM PRIVATE ${generated})

spool_library(spool spool EXPORTS exports.map
  LAYERS ${runtime_layers} graph ops compiler data onnx train)
# Only the C API stays binary-compatible.
set_target_properties(spool PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The engine holds what it needs of the layers below it, so that it is one file to ship. A copy in a
# folder of its own has the name that flutter_ml opens.
spool_library(spool_flutter_ml_engine flutter_ml EXPORTS flutter_ml/exports.map LAYERS flutter_ml)
set_target_properties(spool_flutter_ml_engine PROPERTIES OUTPUT_NAME spool_flutter_ml)
target_link_options(spool_flutter_ml_engine PRIVATE LINKER:--exclude-libs,ALL)
set(client_folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spool/flutter_ml)
add_custom_command(TARGET spool_flutter_ml_engine POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${client_folder}
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../../libspool_flutter_ml.so
    ${client_folder}/libcuda_executor.so)

add_executable(spool_command cli/main.cpp)
target_link_libraries(spool_command PRIVATE spool_cli)
set_target_properties(spool_command PROPERTIES OUTPUT_NAME spool)

# The GPU devices look for the libraries of wheels in ../lib/python3*, as seen from the program or
# the module. These links let what is built here find those of .venv.
file(GLOB environments ${PROJECT_SOURCE_DIR}/.venv/lib/python3*)
foreach(environment IN LISTS environments)
  foreach(folder lib python/lib)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
    file(CREATE_LINK ${environment} ${PROJECT_BINARY_DIR}/${folder}/python3 SYMBOLIC)
  endforeach()
endforeach()
