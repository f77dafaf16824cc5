// The halo exchange: projected Gaussians that may reach into another rank's cell travel there as
// records. A record is a row's footprint and channels, and then its reach.
#pragma once

#include "footprint.h"
#include "tiles.h"

namespace tilesplat {

// A rank's own projected Gaussians, followed by its halo.
struct Pool {
  float* rows;   // [padded, stride]
  float* boxes;  // [box_fields, padded]: the reach, and on a GPU then the centre and the depth
  int padded, stride, box_fields;
  int floats;  // of a row: those in use

  TS_INLINE float* row(int i) const { return rows + (long long)i * stride; }
  TS_INLINE float& box(int field, int i) const { return boxes[(long long)field * padded + i]; }
};

// Lists, for each other rank, the Gaussians that it may have to blend. It also hides those that
// stay here and lie wholly in hidden tiles.
struct RouteJob {
  Pool pool;
  const float* cells;           // [ranks, 2, 3]: each one's walls, relative to the camera
  const unsigned char* hidden;  // a flag for each tile of the picture, or null
  int* routes;                  // [ranks, room], in no particular order
  int* counts;                  // [ranks], added to, even past the room
  int* in_view;                 // added to
  float rays[9];                // as in Cell
  int own, ranks, rank, room, width, height;

  template <class Team>
  TS_INLINE void run(int group) const {
    int visible = 0;
    for (int i = group * kTeamItems + Team::first(); i < (group + 1) * kTeamItems && i < own;
         i += Team::kSize) {
      if (!(pool.box(0, i) > 0)) continue;
      ++visible;
      route<Team>(i);
    }
    if ((visible = Team::sum(visible)) && Team::first() == 0) Team::add(in_view, visible);
  }

  // A Gaussian is blended at points that all have its depth, within the rectangle around its
  // footprint. It goes to every cell that the bounding box of those points meets.
  template <class Team>
  TS_INLINE void route(int i) const {
    const auto& f = *reinterpret_cast<const Footprint<float>*>(pool.row(i));
    const float left = max(f.x - pool.box(0, i), 0.0f), top = max(f.y - pool.box(1, i), 0.0f);
    const float right = min(f.x + pool.box(0, i), float(width));
    const float bottom = min(f.y + pool.box(1, i), float(height));
    const float* walls = cells + 6 * rank;
    float low[3], high[3];
    bool inside = true;
    TS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float x = rays[3 * axis], y = rays[3 * axis + 1];
      const float middle = 0.5f * (x * (left + right) + y * (top + bottom)) + rays[3 * axis + 2];
      const float half = 0.5f * (abs(x) * (right - left + 1) + abs(y) * (bottom - top + 1)) + 1e-5f;
      low[axis] = (middle - half) * f.depth;
      high[axis] = (middle + half) * f.depth;
      inside &= (low[axis] > walls[axis]) & (high[axis] < walls[3 + axis]);
    }
    bool travels = false;
    for (int other = 0; !inside && other < ranks; ++other) {
      bool meets = other != rank;
      TS_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        meets &=
            (high[axis] >= cells[6 * other + axis]) & (low[axis] <= cells[6 * other + 3 + axis]);
      }
      if (!meets) continue;
      travels = true;
      const int place = Team::add(counts + other, 1);
      if (place < room) routes[(long long)other * room + place] = i;
    }
    if (hidden && !travels && is_hidden(left, top, right, bottom)) pool.box(0, i) = 0;
  }

  TS_INLINE bool is_hidden(float left, float top, float right, float bottom) const {
    const int last_column = int(min(right, float(width - 1))) / kTileWidth;
    const int last_row = int(min(bottom, float(height - 1))) / kTileHeight;
    for (int row = int(top) / kTileHeight; row <= last_row; ++row) {
      for (int column = int(left) / kTileWidth; column <= last_column; ++column) {
        if (!hidden[row * tile_columns(width) + column]) return false;
      }
    }
    return true;
  }
};

// Fills each rank's share of the records. Those that it does not need get a reach of zero.
struct PackHaloJob {
  Pool pool;
  const int* routes;  // [ranks, room]
  const int* counts;  // [ranks]
  const int* firsts;  // [ranks + 1]: where each rank's records begin
  float* records;     // [count, pool.floats + 2]
  int* origins;       // [count]: the Gaussian of each record
  int own, room, count;

  template <class Team>
  TS_INLINE void run(int group) const {
    for (int i = group * kTeamItems + Team::first(); i < (group + 1) * kTeamItems && i < count;
         i += Team::kSize) {
      int rank = 0;
      while (i >= firsts[rank + 1]) ++rank;
      const int place = i - firsts[rank];
      const bool used = place < counts[rank];
      // The sums of an unused record are zero. They are spread out, since they are added
      // atomically.
      const int origin = origins[i] = used  ? routes[(long long)rank * room + place]
                                      : own ? i % own
                                            : 0;
      float* record = records + (long long)i * (pool.floats + 2);
      for (int k = 0; k < pool.floats; ++k) record[k] = used ? pool.row(origin)[k] : 0;
      for (int k = 0; k < 2; ++k) record[pool.floats + k] = used ? pool.box(k, origin) : 0;
    }
  }
};

// Puts the records that arrived after the rank's own Gaussians.
struct UnpackHaloJob {
  Pool pool;
  const float* records;
  int own, count;

  template <class Team>
  TS_INLINE void run(int group) const {
    for (int i = group * kTeamItems + Team::first(); i < (group + 1) * kTeamItems && i < count;
         i += Team::kSize) {
      const float* record = records + (long long)i * (pool.floats + 2);
      float* row = pool.row(own + i);
      for (int k = 0; k < pool.stride; ++k) row[k] = k < pool.floats ? record[k] : 0;
      for (int k = 0; k < 2; ++k) pool.box(k, own + i) = record[pool.floats + k];
      if (pool.box_fields == 2) continue;
      const auto& f = *reinterpret_cast<const Footprint<float>*>(record);
      pool.box(2, own + i) = f.x;
      pool.box(3, own + i) = f.y;
      pool.box(4, own + i) = f.depth;
    }
  }
};

}  // namespace tilesplat
