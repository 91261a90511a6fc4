# These need no compiler and no C++: the runtime alone runs a tape, and trains one.
foreach(program run_tape train_tape)
  add_executable(${program} ${program}.c raw_files.c)
  target_link_libraries(${program} PRIVATE spool::runtime)
endforeach()

add_executable(search_sentences search_sentences.cpp word_piece.cpp)
target_link_libraries(search_sentences PRIVATE spool::runtime)

if(NOT SPOOL_RUNTIME_ONLY)
  foreach(program fashion_mnist char_transformer)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE spool::spool)
  endforeach()
endif()
