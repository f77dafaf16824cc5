#include "exchange.h"

#include <atomic>

#include "../math/halo.h"
#include "../math/layers.h"
#include "simd.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

struct Thread {
  static constexpr int kSize = 1;
  static TS_INLINE int first() { return 0; }
  static TS_INLINE bool any(bool condition) { return condition; }
  static TS_INLINE int sum(int value) { return value; }
  static TS_INLINE int add(int* total, int amount) {
    return reinterpret_cast<std::atomic<int>*>(total)->fetch_add(amount, std::memory_order_relaxed);
  }

#if defined(TS_ISA_avx2) || defined(TS_ISA_avx512)
  static constexpr bool kConverts = true;

  static TS_INLINE void to_halves(const float* values, unsigned short* halves) {
    const __m256 most = _mm256_set1_ps(65504), least = _mm256_set1_ps(-65504);
    for (int i = 0; i < kTilePixels; i += 8) {  // in this order, a NaN stays one
      const __m256 value = _mm256_max_ps(least, _mm256_min_ps(most, _mm256_loadu_ps(values + i)));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + i), _mm256_cvtps_ph(value, 0));
    }
  }

  static TS_INLINE void from_halves(const unsigned short* halves, float* values) {
    for (int i = 0; i < kTilePixels; i += 8) {
      const __m128i packed = _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i));
      _mm256_storeu_ps(values + i, _mm256_cvtph_ps(packed));
    }
  }
#else
  static constexpr bool kConverts = false;
#endif
};

template <class Job>
TS_FLATTEN void run(const void* bytes, int begin, int end) {
  Job job;
  memcpy(&job, bytes, sizeof job);
  for (int item = begin; item < end; ++item) job.template run<Thread>(item);
}

template <class Job>
ExchangeKernel kernel_of() {
  return {run<Job>, sizeof(Job)};
}

}  // namespace

template <Isa>
ExchangeKernel find_exchange_kernel(const char* name) {
  if (!strcmp(name, "route_halo")) return kernel_of<RouteJob>();
  if (!strcmp(name, "pack_halo")) return kernel_of<PackHaloJob>();
  if (!strcmp(name, "unpack_halo")) return kernel_of<UnpackHaloJob>();
  if (!strcmp(name, "choose_tiles")) return kernel_of<ChooseTilesJob>();
  if (!strcmp(name, "pack_layer")) return kernel_of<PackLayerJob>();
  if (!strcmp(name, "compose_strip")) return kernel_of<ComposeStripJob>();
  if (!strcmp(name, "differentiate_strip")) return kernel_of<DifferentiateStripJob>();
  if (!strcmp(name, "unpack_gradient")) return kernel_of<UnpackGradientJob>();
  return {};
}

template ExchangeKernel find_exchange_kernel<kIsa>(const char*);

}  // namespace tilesplat
