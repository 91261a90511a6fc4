// Layers, with PyTorch's names, layouts and initial distributions.
#pragma once

#include <spool/nn/layers.hpp>
#include <spool/nn/module.hpp>
#include <spool/nn/sequences.hpp>
