// A fault for each of compute-sanitizer's tools. Each kernel is one warp, and each buffer has a
// word for every lane.

namespace tilesplat {

struct Job {
  int* first;
  int* second;
};

// The last lane writes past the first buffer: into the second, if they were one allocation.
extern "C" __global__ void memcheck(Job job) { job.first[threadIdx.x + 1] = 1; }

extern "C" __global__ void initcheck(Job job) { job.first[threadIdx.x] = job.second[threadIdx.x]; }

extern "C" __global__ void racecheck(Job job) {
  __shared__ int words[32];
  words[threadIdx.x] = threadIdx.x;
  job.first[threadIdx.x] = words[31 - threadIdx.x];
}

// Lane 16 is not in the mask that it gives.
extern "C" __global__ void synccheck(Job job) {
  const unsigned mask = __ballot_sync(0xffffffff, threadIdx.x < 16);
  if (threadIdx.x <= 16) {
    job.first[threadIdx.x] = 1;
    __syncwarp(mask);
  }
}

}  // namespace tilesplat
