// Replaces csrc/launch.cuh, so that a C++ compiler builds the kernels' own source for the host.
#pragma once

#include <cmath>

#define __global__
#define __device__
#define CUDART_VERSION 12000

using __half = _Float16;

struct Index {
  unsigned x;
};
inline Index blockIdx, blockDim, threadIdx;

inline float shuffled_values[8][32];  // what each lane of the current warp passed to its nth shuffle
inline int shuffle_index;

// Threads run one after another from the highest down, so the lane that this one reads has already run.
inline float __shfl_down_sync(unsigned, float value, int step) {
  float* lanes = shuffled_values[shuffle_index++];
  const unsigned lane = threadIdx.x % 32;
  lanes[lane] = value;
  return lane + step < 32 ? lanes[lane + step] : value;
}

template <typename Kernel, typename... Arguments>
const char* launch(Kernel kernel, int blocks, int threads, void*, Arguments... arguments) {
  blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x-- > 0;)
    for (threadIdx.x = threads; threadIdx.x-- > 0;) {
      shuffle_index = 0;
      kernel(arguments...);
    }
  return nullptr;
}
