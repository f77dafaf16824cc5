// L1 + SSIM in two kernels: `compare` makes the loss and SSIM's three derivative maps, and
// `loss_gradient` blurs those into the picture's gradient. A block is 32x32 pixels of one channel.
// A thread blurs four neighbouring pixels at a time, which takes 14 loads where four lone pixels
// would take 44. Beyond the picture, and under the mask, both images count as zero.
#include "../../raster/cuda/warp.cuh"
#include "../math/exposure.h"
#include "../math/ssim.h"

namespace tilesplat {

constexpr int kLossTile = 32, kStrip = 4, kLossThreads = kLossTile * kLossTile / kStrip;
constexpr int kWindow = kLossTile + 2 * kSsimRadius;

struct LossJob {
  const float* image;          // [3, H, W]
  const unsigned char* photo;  // [H, W, photo_channels]; a fourth channel is premultiplied alpha
  const unsigned char* mask;   // [H, W], or null
  float* derivatives;          // [3 maps, 3, H, W]
  float* v_image;              // [3, H, W]
  float* loss;                 // added to
  int width, height, photo_channels;
  float background[3], ssim_weight;
  Exposure exposure;

  // Indexing would copy the job out of constant memory.
  TS_INLINE static float pick(const float* three, int channel) {
    return channel == 0 ? three[0] : channel == 1 ? three[1] : three[2];
  }
  TS_INLINE bool inside(int x, int y) const { return x >= 0 && x < width && y >= 0 && y < height; }
  TS_INLINE i64 place(int plane, int x, int y) const {
    return (i64(plane) * height + y) * width + x;
  }
  TS_INLINE float per_value() const { return 1 / (3 * float(width) * float(height)); }
  TS_INLINE float kept(int x, int y) const {
    return mask ? mask[place(0, x, y)] * (1 / 255.0f) : 1;
  }

  // The sum and the difference of the two images.
  TS_INLINE float2 sum_and_difference(int channel, int x, int y) const {
    const unsigned char* pixel = photo + place(0, x, y) * photo_channels;
    float target = pixel[channel] * (1 / 255.0f);
    const float behind = pick(background, channel), gain = pick(exposure.gain, channel);
    if (photo_channels == 4) target += float(255 - pixel[3]) * (behind * (1 / 255.0f));
    const float drawn = exposed(image[place(channel, x, y)], target, gain, exposure.white);
    const float weight = kept(x, y);
    return make_float2((drawn + target) * weight, (drawn - target) * weight);
  }
};

struct LossPlace {
  int channel, left, top;

  TS_INLINE explicit LossPlace(const LossJob& job) : channel(blockIdx.x % 3) {
    const int columns = (job.width + kLossTile - 1) / kLossTile, tile = blockIdx.x / 3;
    left = tile % columns * kLossTile;
    top = tile / columns * kLossTile;
  }
};

// The odd pitches keep a warp's accesses on different banks in both directions.
template <int Inputs, int Maps>
struct Blur {
  float window[Inputs][kWindow][kWindow + 1];
  float across[Maps][kWindow][kLossTile + 1];

  // read(x, y, inputs) is called inside the picture. Maps past the inputs are their squares.
  // The result is for column `lane`, and rows kStrip * warp onwards.
  template <class Read>
  TS_INLINE void run(const LossJob& job, const LossPlace& place, Read read, float (*out)[kStrip]) {
    // Every load is issued before the first store, so that their latencies overlap.
    constexpr int kRounds = (kWindow * kWindow + kLossThreads - 1) / kLossThreads;
    float inputs[kRounds][Inputs];
    bool inside[kRounds];
    TS_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const u32 i = round * kLossThreads + threadIdx.x;
      const int x = place.left - kSsimRadius + int(i % kWindow),
                y = place.top - kSsimRadius + int(i / kWindow);
      inside[round] = job.inside(x, y);
      read(max(0, min(x, job.width - 1)), max(0, min(y, job.height - 1)), inputs[round]);
    }
    TS_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const u32 i = round * kLossThreads + threadIdx.x;
      if (i >= kWindow * kWindow) break;
      TS_UNROLL
      for (int k = 0; k < Inputs; ++k)
        window[k][i / kWindow][i % kWindow] = inside[round] ? inputs[round][k] : 0;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kWindow * kLossTile / kStrip; i += kLossThreads) {
      const int row = i * kStrip / kLossTile, first = i * kStrip % kLossTile;
      TS_UNROLL
      for (int map = 0; map < Maps; ++map) {
        const auto at = [&](int j) {
          const float value = window[map % Inputs][row][first + j];
          return map < Inputs ? value : value * value;
        };
        blur_strip(at, out[map]);
      }
      TS_UNROLL
      for (int k = 0; k < Maps * kStrip; ++k) {
        across[k / kStrip][row][first + k % kStrip] = out[k / kStrip][k % kStrip];
      }
    }
    __syncthreads();
    TS_UNROLL
    for (int map = 0; map < Maps; ++map) {
      blur_strip([&](int j) { return across[map][warp_id() * kStrip + j][lane_id()]; }, out[map]);
    }
  }

  template <class At>
  TS_INLINE static void blur_strip(At at, float* out) {
    float values[kStrip + kSsimTaps - 1];
    TS_UNROLL
    for (int j = 0; j < kStrip + kSsimTaps - 1; ++j) values[j] = at(j);
    TS_UNROLL
    for (int i = 0; i < kStrip; ++i) {
      out[i] = values[i] * ssim_weight(0);
      TS_UNROLL
      for (int tap = 1; tap < kSsimTaps; ++tap) out[i] += values[i + tap] * ssim_weight(tap);
    }
  }
};

extern "C" __global__ void __launch_bounds__(kLossThreads) compare(const LossJob job) {
  __shared__ Blur<2, 4> blur;
  __shared__ float warp_losses[kLossThreads / kWarp];
  const LossPlace place(job);
  float means[4][kStrip], loss = 0;
  const auto read = [&](int x, int y, float* inputs) {
    const float2 both = job.sum_and_difference(place.channel, x, y);
    inputs[0] = both.x;
    inputs[1] = both.y;
  };
  blur.run(job, place, read, means);
  TS_UNROLL
  for (int i = 0; i < kStrip; ++i) {
    const int row = warp_id() * kStrip + i, x = place.left + lane_id(), y = place.top + row;
    if (!job.inside(x, y)) continue;
    const Ssim<float> s = ssim(means[0][i], means[1][i], means[2][i], means[3][i]);
    job.derivatives[job.place(place.channel, x, y)] = s.by_mean;
    job.derivatives[job.place(place.channel + 3, x, y)] = s.by_s;
    job.derivatives[job.place(place.channel + 6, x, y)] = s.by_d;
    const float error = abs(blur.window[1][row + kSsimRadius][lane_id() + kSsimRadius]);
    loss += (1 - job.ssim_weight) * error + job.ssim_weight * (1 - s.value);
  }
  loss = warp_sum(loss);
  if (lane_id() == 0) warp_losses[warp_id()] = loss;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kLossThreads / kWarp; ++warp) loss += warp_losses[warp];
    atomicAdd(job.loss, loss * job.per_value());
  }
}

extern "C" __global__ void __launch_bounds__(kLossThreads) loss_gradient(const LossJob job) {
  __shared__ Blur<3, 3> blur;
  const LossPlace place(job);
  float by[3][kStrip];
  const auto read = [&](int x, int y, float* inputs) {
    TS_UNROLL
    for (int map = 0; map < 3; ++map)
      inputs[map] = job.derivatives[job.place(place.channel + 3 * map, x, y)];
  };
  blur.run(job, place, read, by);
  TS_UNROLL
  for (int i = 0; i < kStrip; ++i) {
    const int x = place.left + lane_id(), y = place.top + warp_id() * kStrip + i;
    if (!job.inside(x, y)) continue;
    const float2 both = job.sum_and_difference(place.channel, x, y);
    const float v_ssim = by[0][i] + both.x * by[1][i] + both.y * by[2][i];
    const float v_l1 = float(both.y > 0) - float(both.y < 0);
    job.v_image[job.place(place.channel, x, y)] =
        ((1 - job.ssim_weight) * v_l1 - job.ssim_weight * v_ssim) * job.per_value() *
        job.kept(x, y) *
        exposed_slope(both.x, both.y, job.pick(job.exposure.gain, place.channel),
                      job.exposure.white);
  }
}

}  // namespace tilesplat
