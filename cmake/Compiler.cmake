# How every file of the project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the kernels gain from -O3, and they ask for it.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# A multiply-add is fused only where the source says so, so that results do not depend on which
# loops the compiler chose to vectorise.
add_compile_options(-Wall -Wextra -ffp-contract=off)
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
if(SPOOL_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # A false alarm about "text" + std::string: GCC bug 105329.
  add_compile_options(-Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # The second is about GCC 12's own std::stable_sort.
  add_compile_options(-Wno-missing-field-initializers -Wno-deprecated-declarations -Wno-pass-failed)
endif()

if(SPOOL_SANITIZE)
  add_compile_definitions(SPOOL_SANITIZE _GLIBCXX_ASSERTIONS)
  add_compile_options(-fsanitize=${SPOOL_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SPOOL_SANITIZE})
endif()
if(SPOOL_SANITIZE AND SPOOL_PYTHON AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Python must preload the sanitizer, and the programs that it starts then get the same one.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib/linux
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options(-shared-libsan LINKER:-rpath,${folder})
endif()
if(SPOOL_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      ${CCACHE})
endif()
