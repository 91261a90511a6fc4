#include "cli/cli.hpp"

int main(int argc, char** argv) { return spool::cli::main(argc, argv); }
