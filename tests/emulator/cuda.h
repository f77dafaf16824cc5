// The part of CUDA that the kernels use, as host C++. It is included before each of them.
#pragma once

#include <math.h>

#include <cstring>

#include "runtime.h"

#define __global__
#define __device__
#define __noinline__ __attribute__((noipa))
#define __launch_bounds__(...)
#define __shared__ static __attribute__((used, section("shared_memory")))
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define blockDim emulator::block_size()
#define gridDim emulator::grid_size()
#define UNCHECKED __attribute__((no_sanitize("thread")))
#define AT_LINE int line = __builtin_LINE()

struct alignas(8) float2 {
  float x, y;
};
struct alignas(8) int2 {
  int x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline int2 make_int2(int x, int y) { return {x, y}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(int(x)); }
inline int __clz(int x) { return x ? __builtin_clz(unsigned(x)) : 32; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

// What a card only approximates.
#define sqrtf(x) emulator::rough(sqrtf(x))
#define exp2f(x) emulator::rough(exp2f(x))
#define log2f(x) emulator::rough(log2f(x))
inline float __fdividef(float a, float b) { return emulator::rough(a / b); }

inline void __syncthreads(AT_LINE) { emulator::block_barrier(false, line); }
inline int __syncthreads_or(int flag, AT_LINE) { return emulator::block_barrier(flag, line); }
inline void __syncwarp(unsigned mask = ~0u, AT_LINE) {
  emulator::warp_collective(emulator::Collective::sync, mask, 0, threadIdx.x % 32, line);
}
inline unsigned __ballot_sync(unsigned mask, int flag, AT_LINE) {
  return emulator::warp_collective(emulator::Collective::ballot, mask, flag, threadIdx.x % 32,
                                   line);
}
inline int __any_sync(unsigned mask, int flag, AT_LINE) {
  return __ballot_sync(mask, flag, line) != 0;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, AT_LINE) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::warp_collective(emulator::Collective::shuffle, mask, bits, source & 31, line);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step, AT_LINE) {
  return __shfl_sync(mask, value, threadIdx.x ^ step, line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int step, AT_LINE) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= step ? lane - step : lane, line);
}

inline void check_atomic(const void* address, size_t size) {
#if defined(__SANITIZE_THREAD__)
  emulator::check(address, size, emulator::Access::atomic);
#endif
}
template <class T>
UNCHECKED T atomicAdd(T* address, T amount) {
  check_atomic(address, sizeof(T));
  const T before = *address;
  *address = before + amount;
  return before;
}
template <class T>
UNCHECKED T atomicMax(T* address, T value) {
  check_atomic(address, sizeof(T));
  const T before = *address;
  *address = before < value ? value : before;
  return before;
}

// What device.py looks up in a compiled source.
extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));
extern "C" UNCHECKED void shared_memory_range(char** range) {
  range[0] = __start_shared_memory;
  range[1] = __stop_shared_memory;
}

template <class Job>
Job job_of(void (*)(Job));

#define EXPORT_KERNEL(name)                                   \
  extern "C" UNCHECKED void enter_##name(const void* bytes) { \
    decltype(job_of(tilesplat::name)) job;                    \
    std::memcpy(&job, bytes, sizeof job);                     \
    tilesplat::name(job);                                     \
  }
