// The CUDA dependencies of kernels.cu. The tests substitute a host implementation.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

template <typename... Parameters, typename... Arguments>
const char* launch(void (*kernel)(Parameters...), int blocks, int threads, void* stream,
                   Arguments... arguments) {
  kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
