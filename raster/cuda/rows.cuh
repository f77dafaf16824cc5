// Reading and writing projected Gaussians, sixteen bytes at a time.
#pragma once

#include "../math/projection.h"
#include "warp.cuh"

namespace tilesplat {

// What binning needs of a Gaussian, kept apart from its row so that the loads are coalesced.
struct Box {
  Vec2<float> reach;  // half its width and height; zero where not visible
  float x, y, depth;
};

struct Projected {
  float* rows;   // [padded, stride]: a Footprint, then colours. Unwritten where not visible.
  float* boxes;  // [5, padded]
  int padded, stride;

  TS_INLINE float* row(int gaussian) const { return rows + i64(gaussian) * stride; }
  TS_INLINE bool visible(int gaussian) const { return boxes[gaussian] > 0; }
  TS_INLINE float& box_field(int field, int i) const { return boxes[i64(field) * padded + i]; }

  TS_INLINE Box box(int i, bool with_depth) const {
    return {{box_field(0, i), box_field(1, i)},
            box_field(2, i),
            box_field(3, i),
            with_depth ? box_field(4, i) : 0};
  }

  TS_INLINE void store_box(int i, bool visible, const Footprint<float>& f,
                           Vec2<float> reach) const {
    const float fields[] = {reach.x, reach.y, f.x, f.y, f.depth};
    TS_UNROLL
    for (int field = 0; field < 5; ++field) box_field(field, i) = visible ? fields[field] : 0;
  }
};

TS_INLINE float4 load4(const float* p) { return *reinterpret_cast<const float4*>(p); }
TS_INLINE void store4(float* p, float x, float y, float z, float w) {
  *reinterpret_cast<float4*>(p) = make_float4(x, y, z, w);
}

// The first kHeadFloats of a row, as a Footprint or as Moments.
template <class Head>
TS_INLINE Head load_head(const float* row) {
  const float4 a = load4(row), b = load4(row + 4);
  return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

TS_INLINE void store_head(float* row, const Footprint<float>& f) {
  store4(row, f.x, f.y, f.inverse_x, f.shear);
  store4(row + 4, f.inverse_y, f.opacity, f.depth, f.log2_opacity);
}

// Writes the whole cache line, so that none of it has to be read first. The depth follows the
// colour, as a fourth channel, in case depth is blended.
TS_INLINE void store_row(float* row, const Footprint<float>& f, Vec3<float> color) {
  store_head(row, f);
  store4(row + kHeadFloats, color.x, color.y, color.z, f.depth);
  store4(row + kHeadFloats + 4, 0, 0, 0, 0);
}

}  // namespace tilesplat
