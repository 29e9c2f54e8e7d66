// Runs the blocks of a CPU kernel on several threads.

#pragma once

#include "nanobind/nanobind.h"

namespace tegula {

/// Adds `run_on_cpu`, which `_launch/cpu.py` calls.
void defineRunOnCpu(nanobind::module_ &module);

} // namespace tegula
