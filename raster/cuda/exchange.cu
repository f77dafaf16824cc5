// The kernels by which ranks exchange halos and layers. A block is one warp, and takes a tile or a
// group of Gaussians.
#include "../math/halo.h"
#include "../math/layers.h"
#include "warp.cuh"

namespace tilesplat {

struct Warp {
  static constexpr int kSize = kWarp;
  static constexpr bool kConverts = false;
  static TS_INLINE int first() { return lane_id(); }
  static TS_INLINE bool any(bool condition) { return any_lane(condition); }
  static TS_INLINE int sum(int value) { return warp_sum(value); }
  static TS_INLINE int add(int* total, int amount) { return atomicAdd(total, amount); }
};

extern "C" __global__ void route_halo(const RouteJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void pack_halo(const PackHaloJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void unpack_halo(const UnpackHaloJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void choose_tiles(const ChooseTilesJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void pack_layer(const PackLayerJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void compose_strip(const ComposeStripJob job) { job.run<Warp>(blockIdx.x); }

extern "C" __global__ void differentiate_strip(const DifferentiateStripJob job) {
  job.run<Warp>(blockIdx.x);
}

extern "C" __global__ void unpack_gradient(const UnpackGradientJob job) {
  job.run<Warp>(blockIdx.x);
}

}  // namespace tilesplat
