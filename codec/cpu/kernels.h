// The block encoder's kernel, and its parameters.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../raster/cpu/isa.h"
#include "../../raster/math/packed.h"

namespace tilesplat {

constexpr int kMaxGroupTextures = 96;
constexpr int kMaxViews = 128;

// A texture's gain is 2^((code - kUnitGainCode) / kGainCodesPerOctave).
constexpr int kUnitGainCode = 128, kGainCodesPerOctave = 4;

// One group's data. Weights are scaled so that an error of 1 costs the same for every value.
struct EncodeJob {
  const float* means;         // [kGroupSize, 3]
  const float* sh;            // [kGroupSize, higher, 3], along the stored colour axes
  const float* weights;       // [kGroupSize, views + 1]: from each view, then from all around
  const float* cameras;       // [views, 3]
  const float* basis;         // [higher, higher]
  const PackedTexture* plan;  // [textures]
  int degree, views, textures;
  Word* blocks;         // [textures, kGroupBlocks, 2]
  uint8_t* gain_codes;  // [textures]
  float* color_shifts;  // [kGroupSize, 3]: the base colour makes up what it can of the error
};

constexpr size_t encode_scratch_floats(int higher, int textures) {
  return size_t(kGroupSize) * (higher * (higher + 4) + textures * (higher + 4) + 4);
}

template <Isa>
void encode_group(const EncodeJob& job, float* scratch);

}  // namespace tilesplat
