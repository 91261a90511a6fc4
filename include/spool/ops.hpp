// The operations. Each declaration in ops/ is the one definition of its name, arguments and
// documentation: each build makes the Python function and docs/operations.md from it.
#pragma once

#include <spool/ops/binary.hpp>
#include <spool/ops/cast.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/create.hpp>
#include <spool/ops/formulas.hpp>
#include <spool/ops/index.hpp>
#include <spool/ops/layout.hpp>
#include <spool/ops/names.hpp>
#include <spool/ops/network.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/quantize.hpp>
#include <spool/ops/random.hpp>
#include <spool/ops/reduce.hpp>
#include <spool/ops/sort.hpp>
#include <spool/ops/unary.hpp>
