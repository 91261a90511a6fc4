// All of Spool's C++ interface. Link spool::spool.
#pragma once

#include <spool/compile.hpp>
#include <spool/data.hpp>
#include <spool/dataset.hpp>
#include <spool/graph.hpp>
#include <spool/model_session.hpp>
#include <spool/nn.hpp>
#include <spool/ops.hpp>
#include <spool/runtime.hpp>
#include <spool/trace.hpp>
#include <spool/train.hpp>
#include <spool/trees.hpp>
