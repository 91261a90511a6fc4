add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE spool::spool)

# These need no compiler and no C++: the runtime alone runs a tape, and trains one.
foreach(program run_tape train_tape)
  add_executable(${program} ${program}.c raw_files.c)
  target_link_libraries(${program} PRIVATE spool::runtime)
endforeach()

add_executable(search_sentences search_sentences.cpp word_piece.cpp)
target_link_libraries(search_sentences PRIVATE spool::runtime)
