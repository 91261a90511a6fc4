#pragma once

#include "devices/cpu/planning.hpp"

namespace spool::cpu {

/// Attention for very few queries, as in decoding. Empty if the launch has more.
Body plan_few_queries(Planning& p);

}  // namespace spool::cpu
