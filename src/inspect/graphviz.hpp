#pragma once

#include <string>
#include <string_view>

namespace spool {

/// The file that Graphviz's program `dot`, found on the PATH, makes of a graph in its language.
/// `format` is one that it knows, such as "svg". Its complaints go to standard error.
std::string run_graphviz(std::string_view dot, std::string_view format);

}  // namespace spool
