// The rasterizer's vector kernels, and the one struct of parameters that each takes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../math/cell.h"
#include "../math/packed.h"
#include "isa.h"

namespace tilesplat {

// A fine tile is one AVX-512 register, and a macro-tile's 8x8 fine tiles are one 64-bit mask.
constexpr int kFineSize = 4;
constexpr int kFinePixels = kFineSize * kFineSize;
constexpr int kFinePerSide = 8;
constexpr int kMacroSize = kFineSize * kFinePerSide;
constexpr int kMacroPixels = kMacroSize * kMacroSize;

// Per-Gaussian kernels work on whole blocks, which every vector width divides.
constexpr int kBlock = 16;
// Gaussians in one task: tens of microseconds of work.
constexpr int kChunk = 64 * kBlock;

// One view's projected Gaussians. Both arrays are padded to whole blocks.
struct Projected {
  float* rows;   // [padded, stride]: a Footprint, then colours
  float* reach;  // [2, padded]: half sizes of the bounding boxes, zero where not visible
  int padded, stride;
};

// Gaussians as separate row-major arrays.
template <class Float>
struct GaussianArrays {
  Float *means, *quats, *scales, *opacities;
  Float* sh;  // [count, sh_stride], or null where the caller supplies colours
};

struct ProjectJob {
  GaussianArrays<const float> gaussians;
  int count, sh_stride, sh_degree;
  Camera camera;
  Projected projected;
};

struct PackedProjectJob {
  PackedScene scene;
  int sh_degree;
  Camera camera;
  Projected projected;  // rows are left unwritten where a whole vector is hidden
};

struct ProjectBackwardJob {
  ProjectJob forward;
  const float* v_rows;
  GaussianArrays<float> gradients;  // added to
};

// Switches for the benchmark, which measures what each technique gains.
struct Techniques {
  int macro_size = kMacroSize;  // a power of two, from kFineSize up
  bool cull = true;
};

struct Picture {
  float* data;
  ptrdiff_t row_stride, pixel_stride, channel_stride;
};

// A Gaussian in a macro-tile. Slots number these pairs in the order of the Gaussians.
struct Entry {
  uint32_t slot;
  uint32_t key;  // the depth's bits until the tile is sorted, then the Gaussian
};

struct MacroTile {
  int x, y, width, height;  // in pixels, cut to the picture
  const Entry* entries;     // front to back
  uint64_t* masks;          // of each entry, the fine tiles that it is blended into
  int count;
  const float* windows = nullptr;  // in a cell: [fine tile][enter, leave][pixel]
};

struct BlendJob {
  Projected projected;
  int channels;
  Techniques techniques;
  const float* background;  // [channels]
  Picture image, transmittance;
  const Cell* cell;  // or null for all of space
};

// The backward blend's sums, a row for each slot: Moments, then colour gradients.
// No two tiles share a row, so there are no atomics, and rows are added in a fixed order.
struct SlotSums {
  float* rows;             // [slots, stride]
  uint8_t* written;        // [slots]
  const uint32_t* owners;  // [slots]: the Gaussian
  const uint32_t* firsts;  // [blocks + 1]: the first slot of each block
  int stride;
};

struct BlendBackwardJob {
  BlendJob forward;
  Picture v_image, v_transmittance;  // the latter may be null
  bool absgrad;                      // whether to sum the absolute moments too
  SlotSums sums;
};

struct CollectJob {
  Projected projected;
  SlotSums sums;
  float* v_rows;  // [padded, stride]; the absolute gradient takes the last two floats of the head
  bool moments;   // whether to leave the sums as they are
};

constexpr size_t blend_scratch_floats(int channels) {
  return size_t(kMacroPixels) * (channels + 2) +
         kFinePixels * (kHeadFloats + channels + kRowAlignment);
}

// Per-Gaussian kernels take Gaussians `begin` to `end`, both at block boundaries.
template <Isa>
void project(const ProjectJob& job, int begin, int end);
template <Isa>
void project_backward(const ProjectBackwardJob& job, int begin, int end, float* v_pose);
template <Isa>
void project_packed(const PackedProjectJob& job, int begin, int end);
template <Isa>
void expand_harmonics(const PackedScene& scene, int begin, int end, float* sh);
// Returns how many entries it reached before the tile became opaque.
template <Isa>
int blend(const BlendJob& job, const MacroTile& tile, float* scratch);
// Sums each entry's squared weight over the pixels, into its slot. Hidden ones are left unwritten.
template <Isa>
void weigh(const Projected& projected, const MacroTile& tile, float* slots, float* scratch);
// Writes the Gaussian that takes each pixel's transmittance to a half or less, or -1, into [H, W].
template <Isa>
void find_medians(const Projected& projected, const MacroTile& tile, int32_t* gaussians, int width,
                  float* scratch);
template <Isa>
void blend_backward(const BlendBackwardJob& job, const MacroTile& tile, float* scratch);
template <Isa>
void collect(const CollectJob& job, int begin, int end, float* scratch);

}  // namespace tilesplat
