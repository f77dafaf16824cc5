// Positions as integers. The grid is even near its centre. Past the knee, its cells double with
// each doubling of the distance, as a float's do, so a far background costs a few bits more and
// takes no precision from the rest.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kMiddleVoxel = 1 << (kLevels - 1);
constexpr int kFarthest = (kMiddleVoxel - 1) << kFraction;
constexpr int kMostOctaves = 60;

// In parts of a voxel, from the centre.
TS_INLINE int coordinate_of(const Frame& frame, float position, int axis) {
  const float offset = (position - frame.steps.centre[axis]) * frame.inverse_steps.move;
  const float knee = float(1 << frame.knee);
  const float distance = min(abs(offset), knee * float(1ull << (kMostOctaves - 1)));
  const int near = int(min(distance, knee));
  const int beyond = most(int(bits_of(distance)) - int(bits_of(knee)), 0) >> (24 - frame.knee);
  const int coordinate = least(near + beyond, kFarthest);
  return offset < 0 ? -coordinate : coordinate;
}

TS_INLINE float position_of(const Frame& frame, int coordinate, int axis) {
  const u32 distance = coordinate < 0 ? -u32(coordinate) : u32(coordinate);
  const int octave = most(int(distance >> (frame.knee - 1)) - 1, 0);
  const int digits = int(distance - (u32(octave) << (frame.knee - 1)));
  const double cell = double(frame.steps.move) * double(1ll << least(octave, kMostOctaves));
  return float(frame.steps.centre[axis] + (coordinate < 0 ? -digits : digits) * cell);  // exact
}

TS_INLINE int voxel_of(int coordinate) {
  return ((coordinate + (1 << (kFraction - 1))) >> kFraction) + kMiddleVoxel;
}
TS_INLINE int coordinate_of_voxel(int voxel) { return (voxel - kMiddleVoxel) * (1 << kFraction); }

TS_INLINE u64 spread_bits(u64 x) {
  x = (x | x << 32) & 0x001f00000000ffff;
  x = (x | x << 16) & 0x001f0000ff0000ff;
  x = (x | x << 8) & 0x100f00f00f00f00f;
  x = (x | x << 4) & 0x10c30c30c30c30c3;
  return (x | x << 2) & 0x1249249249249249;
}

TS_INLINE int voxel_in(u64 key, int axis) {
  u64 x = key >> axis & 0x1249249249249249;
  x = (x | x >> 2) & 0x10c30c30c30c30c3;
  x = (x | x >> 4) & 0x100f00f00f00f00f;
  x = (x | x >> 8) & 0x001f0000ff0000ff;
  x = (x | x >> 16) & 0x001f00000000ffff;
  return int((x | x >> 32) & 0x1fffff);
}

// The Morton key of one of the encoder's Gaussians.
TS_INLINE u64 key_of(const Frame& frame, i64 index) {
  u64 key = 0;
  TS_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const float position = frame.means[3 * index + axis];
    const int coordinate = is_finite(position) ? coordinate_of(frame, position, axis) : 0;
    key |= spread_bits(voxel_of(coordinate)) << axis;
  }
  return key;
}

}  // namespace tilesplat::video
