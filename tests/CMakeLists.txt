find_package(GTest REQUIRED)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# spool_test(TARGET LAYER SOURCE...) makes a program that may use that layer and those below it.
function(spool_test target layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE spool_test_support spool_${layer} GTest::gmock_main)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# The time goes into compiling the tests, not into running their own code.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(spool_test_support STATIC ${support})
target_link_libraries(spool_test_support PUBLIC spool_compiler GTest::gmock)
target_compile_options(spool_test_support PRIVATE -O0)

if(SPOOL_RUNTIME_ONLY)
  spool_test(spool_tests compiler devices/harness_test.cpp devices/steps_test.cpp
    devices/thread_pool_test.cpp vm/*_test.cpp)
else()
  spool_test(spool_tests cli *_test.cpp)
  target_link_libraries(spool_tests PRIVATE ZLIB::ZLIB)
  target_compile_definitions(spool_tests PRIVATE
    FLUTTER_ML_TRACES="${CMAKE_CURRENT_SOURCE_DIR}/flutter_ml/traces")
endif()

# A process for each test would open the GPU, and compile its shaders, hundreds of times.
foreach(shard RANGE 1)
  add_test(NAME shard_${shard} COMMAND spool_tests --gtest_brief=1)
  set_property(TEST shard_${shard} PROPERTY ENVIRONMENT
    GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${shard})
endforeach()
if(SPOOL_RUNTIME_ONLY OR SPOOL_SANITIZE STREQUAL thread)
  return()
endif()

spool_test(heap_tests compiler heap/*.cpp)
add_test(NAME heap COMMAND heap_tests --gtest_brief=1)

add_executable(compile_cuda compile_cuda.cpp)
target_link_libraries(compile_cuda PRIVATE spool_devices)

add_executable(round_trip_tapes round_trip_tapes.cpp)
target_link_libraries(round_trip_tapes PRIVATE spool_inspect)

# Without libFuzzer they are not built, but the linter still reads them.
add_library(fuzz_driver OBJECT EXCLUDE_FROM_ALL fuzz/driver.cpp)
target_link_libraries(fuzz_driver PUBLIC spool_inspect spool_flutter_ml)
add_custom_target(fuzzers)
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*_fuzzer.cpp)
foreach(source IN LISTS fuzzers)
  string(REGEX REPLACE ".*/(.*)_fuzzer.cpp" "fuzz_\\1" target ${source})
  add_executable(${target} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${target} PRIVATE fuzz_driver)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer -static-libsan)
  add_dependencies(fuzzers ${target})
endforeach()
