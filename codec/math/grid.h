// Positions as integers. The grid is even near its centre. Past the knee, its cells double with
// each doubling of the distance, as a float's do, so a far background costs a few bits more and
// takes no precision from the rest.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kMiddleVoxel = 1 << (kLevels - 1);
constexpr int kFarthest = (kMiddleVoxel - 1) << kFraction;
constexpr int kMostOctaves = 60;

// Returns a coordinate in fractions of a voxel, from the centre.
TS_INLINE int coordinate_of(const Frame& frame, float position, int axis) {
  const float offset = (position - frame.steps.centre[axis]) * frame.inverse_steps.move;
  const float knee = float(1 << frame.knee);
  const float distance = least(abs(offset), knee * float(1ull << (kMostOctaves - 1)));
  const int near = int(least(distance, knee));
  const int beyond = most(int(bits_of(distance)) - int(bits_of(knee)), 0) >> (24 - frame.knee);
  const int coordinate = least(near + beyond, kFarthest);
  return either(offset < 0, -coordinate, coordinate);
}

TS_INLINE float position_of(const Frame& frame, int coordinate, int axis) {
  const u32 distance = coordinate < 0 ? -u32(coordinate) : u32(coordinate);
  const int octave = most(int(distance >> (frame.knee - 1)) - 1, 0);
  const int digits = int(distance - (u32(octave) << (frame.knee - 1)));
  const double cell =
      double(frame.steps.move) * float_of((127 + least(octave, kMostOctaves)) << 23);
  return float(frame.steps.centre[axis] + (coordinate < 0 ? -digits : digits) * cell);  // exact
}

TS_INLINE int voxel_of(int coordinate) {
  return ((coordinate + (1 << (kFraction - 1))) >> kFraction) + kMiddleVoxel;
}
TS_INLINE int coordinate_of_voxel(int voxel) { return (voxel - kMiddleVoxel) * (1 << kFraction); }

// A Morton key as two halves: vectors are twice as wide in 32 bits.
struct Key {
  u32 low, high;

  TS_INLINE u64 whole() const { return u64(high) << 32 | low; }
};

TS_INLINE u32 spread_ten(u32 x) {
  x = (x | x << 16) & 0x030000ff;
  x = (x | x << 8) & 0x0300f00f;
  x = (x | x << 4) & 0x030c30c3;
  return (x | x << 2) & 0x09249249;
}

TS_INLINE u32 gather_ten(u32 x) {
  x &= 0x09249249;
  x = (x | x >> 2) & 0x030c30c3;
  x = (x | x >> 4) & 0x0300f00f;
  x = (x | x >> 8) & 0x030000ff;
  return (x | x >> 16) & 0x3ff;
}

TS_INLINE int voxel_in(Key key, int axis) {
  const u32 middle = key.low >> 30 | key.high << 2;
  return gather_ten(key.low >> axis) | gather_ten(middle >> axis) << 10 |
         (key.high >> (28 + axis) & 1) << 20;
}

// Returns the Morton key of one of the encoder's Gaussians.
TS_INLINE Key key_of(const Frame& frame, const float* mean) {
  u32 low = 0, middle = 0, top = 0;
  TS_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const int voxel = voxel_of(coordinate_of(frame, is_finite(mean[axis]) ? mean[axis] : 0, axis));
    low |= spread_ten(voxel & 0x3ff) << axis;
    middle |= spread_ten(voxel >> 10 & 0x3ff) << axis;
    top |= voxel >> 20 << axis;
  }
  return {low | middle << 30, middle >> 2 | top << 28};
}

}  // namespace tilesplat::video
