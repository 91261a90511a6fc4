#pragma once

#include "devices/host/host_device.hpp"

namespace spool::cpu {

/// Makes each gather of one dense row, by which a loop reads its step, only check its index. The
/// steps that read the row then read it in the table, if that is one which the run cannot change.
void read_picked_rows_in_place(std::vector<Slot>& slots, std::vector<host::Step>& steps);

}  // namespace spool::cpu
