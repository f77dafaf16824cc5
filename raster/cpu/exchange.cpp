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
