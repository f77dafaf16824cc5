// The video codec's stages on a CPU. A task is a chunk, which stays in the cache through a stage.
#pragma once

#include "../../raster/cpu/machine.h"
#include "../math/frame.h"

namespace tilesplat::video {

// Writes the Morton keys of one chunk of the Gaussians, in their given order.
template <Isa>
void voxelise_chunk(const Frame& frame, int chunk);

// `values` is scratch space for one chunk's values. Events are counted into `tallies`.
template <Isa>
void model_chunk(const Frame& frame, int chunk, int* values, u32* tallies);

template <Isa>
void write_chunk(const Frame& frame, int chunk);

// Returns whether the chunk's blocks were valid. Stores no Gaussians if the frame has no arrays.
template <Isa>
bool read_chunk(const Frame& frame, int chunk, int* values);

// Sorts the frame's keys, ties in their given order, and writes `order`.
void sort_keys(Machine& machine, const Frame& frame);

}  // namespace tilesplat::video
