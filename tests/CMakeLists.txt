find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(spool_tests ${sources})
target_include_directories(spool_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(spool_tests PRIVATE spool_cli GTest::gmock_main ZLIB::ZLIB)
target_compile_definitions(spool_tests PRIVATE
  FLUTTER_ML_TRACES="${CMAKE_CURRENT_SOURCE_DIR}/flutter_ml/traces")
# The time goes into compiling the tests, not into running their own code.
target_compile_options(spool_tests PRIVATE -O0)

# A process for each test would open the GPU, and compile its shaders, hundreds of times.
foreach(shard RANGE 1)
  add_test(NAME shard_${shard} COMMAND spool_tests --gtest_brief=1)
  set_property(TEST shard_${shard} PROPERTY ENVIRONMENT
    GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${shard})
endforeach()

add_executable(compile_cuda compile_cuda.cpp)
target_include_directories(compile_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(compile_cuda PRIVATE spool_devices)

add_executable(round_trip_tapes round_trip_tapes.cpp)
target_link_libraries(round_trip_tapes PRIVATE spool_inspect)
