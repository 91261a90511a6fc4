find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(spool_tests ${sources})
target_include_directories(spool_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(spool_tests PRIVATE spool_cli GTest::gmock_main ZLIB::ZLIB)
# The time goes into compiling the tests, not into running their own code.
target_compile_options(spool_tests PRIVATE -O0)

include(GoogleTest)
gtest_discover_tests(spool_tests DISCOVERY_MODE PRE_TEST)
