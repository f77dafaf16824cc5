// The video codec's stages on a CPU. A task is a chunk, which stays in the cache through a stage.
#pragma once

#include "../../raster/cpu/machine.h"
#include "../math/frame.h"

namespace tilesplat::video {

// Writes the keys of that chunk of the Gaussians as they are given.
template <Isa>
void voxelise_chunk(const Frame& frame, int chunk);

// `values` is room for one chunk's. Adds to `tallies`.
template <Isa>
void model_chunk(const Frame& frame, int chunk, int* values, u32* tallies);

template <Isa>
void write_chunk(const Frame& frame, int chunk);

// Returns whether its blocks were right. Stores no Gaussians if the frame has no room for them.
template <Isa>
bool read_chunk(const Frame& frame, int chunk, int* values);

// Sorts the frame's keys, ties in their given order, and writes `order`.
void sort_keys(Machine& machine, const Frame& frame);

}  // namespace tilesplat::video
