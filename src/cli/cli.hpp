#pragma once

namespace spool::cli {

/// The `spool` command. Results go to standard output and errors to standard error. Returns 0 when
/// done, 1 when refused or failed, and 2 for wrong usage. What `--limit` sets stays set.
int main(int argc, char** argv);

}  // namespace spool::cli
