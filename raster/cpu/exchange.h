// The kernels by which ranks exchange halos and layers. They take the same structs as on a GPU.
#pragma once

#include <cstddef>

#include "isa.h"

namespace tilesplat {

struct ExchangeKernel {
  void (*run)(const void* job, int begin, int end);  // over tiles, or groups of Gaussians
  size_t job_bytes;
};

// Its `run` is null if there is none of that name.
template <Isa>
ExchangeKernel find_exchange_kernel(const char* name);

}  // namespace tilesplat
