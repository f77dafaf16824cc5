// Composites a layer behind a picture. Both are tiles of pixels, each a colour and then a
// transmittance. A block is one of the layer's tiles, and a thread is a pixel.
#include "warp.cuh"

namespace tilesplat {

struct FoldJob {
  float* picture;      // [all tiles, blockDim.x, channels + 1]
  const float* layer;  // [gridDim.x, blockDim.x, channels + 1]
  const i64* places;   // [gridDim.x]: each tile's index in the picture
  int channels;
};

extern "C" __global__ void fold(const FoldJob job) {
  const int floats = job.channels + 1;
  float* front = job.picture + (job.places[blockIdx.x] * blockDim.x + threadIdx.x) * floats;
  const float* behind = job.layer + i64(thread_in_grid()) * floats;
  const float light = front[job.channels];
  for (int c = 0; c < job.channels; ++c) front[c] += light * behind[c];
  front[job.channels] = light * behind[job.channels];
}

}  // namespace tilesplat
