// The kernels around the segmenter. frame_conversion.py, resampling.py and ops.py define what they compute.
#include "kernels.h"

#ifdef __CUDACC__
#include "launch.cuh"
#endif

namespace {

constexpr int kThreadsPerBlock = 128;
constexpr int kWarpSize = 32;
constexpr int kPackSize = 4;  // pixels that one thread of `guide` loads and stores at once
constexpr int kPlaneCount = 3;
constexpr int kVideoBlackLevel = 16, kVideoLumaSpan = 219;
// OpenCV's BT.601 luma weights, in units of 2^-15.
constexpr int kRedWeight = 9798, kGreenWeight = 19235, kBlueWeight = 3735, kWeightShift = 15;

template <typename T>
struct alignas(kPackSize * sizeof(T)) Pack {
  T values[kPackSize];
};

int get_block_count(int threads) { return (threads + kThreadsPerBlock - 1) / kThreadsPerBlock; }
int get_guide_block_count(int pixel_count) {
  return get_block_count((pixel_count + kPackSize - 1) / kPackSize);
}

__device__ int clamp_to_byte(int level) { return level < 0 ? 0 : level > 255 ? 255 : level; }

// One sample, reduced to 8 bits. Video range is rounded, because its expansion would amplify a truncation.
__device__ int load_sample(const ReasonCrop& crop, const uint8_t* sample) {
  if (crop.sample_bytes == 1) return sample[0];
  const int shift = crop.bit_depth - 8;
  const int half_step = crop.is_video_range ? (1 << shift) / 2 : 0;
  return clamp_to_byte(((sample[0] | sample[1] << 8) + half_step) >> shift);
}

// One gray, luma or RGB sample, as an 8-bit, full-range level.
__device__ int load_level(const ReasonCrop& crop, const uint8_t* sample) {
  const int level = load_sample(crop, sample);
  if (!crop.is_video_range) return level;
  return clamp_to_byte(((level - kVideoBlackLevel) * 255 + kVideoLumaSpan / 2) / kVideoLumaSpan);
}

// The gray level of the pixel whose sample in the first plane is at `pixel`.
template <bool kConverts>
__device__ int load_gray(const ReasonCrop& crop, const uint8_t* pixel) {
  if (!kConverts) return pixel[0];
  if (!crop.is_rgb) return load_level(crop, pixel);
  const int64_t offset = pixel - crop.planes[0].address;
  return (load_level(crop, pixel) * kRedWeight +
          load_level(crop, crop.planes[1].address + offset) * kGreenWeight +
          load_level(crop, crop.planes[2].address + offset) * kBlueWeight + (1 << (kWeightShift - 1))) >>
         kWeightShift;
}

// Interpolate along a row, giving 256ths of a gray level. A neighbor of weight zero may lie outside
// the frame, so it is not read.
template <bool kConverts>
__device__ int interpolate_row(const ReasonCrop& crop, const uint8_t* row, int x) {
  const int weight = x & 255;
  const int64_t stride = crop.planes[0].column_stride;
  const uint8_t* left = row + (x >> 8) * stride;
  const uint8_t* right = left + (weight ? stride : 0);
  return load_gray<kConverts>(crop, left) * (256 - weight) + load_gray<kConverts>(crop, right) * weight;
}

// One pixel of OpenCV's INTER_LINEAR_EXACT, which rounds once, after both directions.
template <bool kConverts>
__device__ int interpolate_bilinear(const ReasonCrop& crop, int y, int x) {
  const int weight = y & 255;
  const ReasonPlane& plane = crop.planes[0];
  const uint8_t* upper = plane.address + (y >> 8) * plane.row_stride;
  const uint8_t* lower = upper + (weight ? plane.row_stride : 0);
  return (interpolate_row<kConverts>(crop, upper, x) * (256 - weight) +
          interpolate_row<kConverts>(crop, lower, x) * weight + (1 << 15)) >>
         16;
}

// The rounded mean of the 2 x 2 interpolated pixels at the positions y[0..1] and x[0..1].
template <bool kConverts>
__device__ int average_block(const ReasonCrop& crop, const int32_t* y, const int32_t* x) {
  return (interpolate_bilinear<kConverts>(crop, y[0], x[0]) +
          interpolate_bilinear<kConverts>(crop, y[0], x[1]) +
          interpolate_bilinear<kConverts>(crop, y[1], x[0]) +
          interpolate_bilinear<kConverts>(crop, y[1], x[1]) + 2) >>
         2;
}

template <typename T>
__global__ void crop_resize(const ReasonCrop* __restrict__ crop_parameters,
                            const int32_t* __restrict__ coordinates, const uint8_t* __restrict__ mask,
                            uint8_t* __restrict__ image, T* __restrict__ input, int size, float mean,
                            float std) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
  if (pixel >= size * size) return;
  const ReasonCrop crop = *crop_parameters;
  const int32_t* y = coordinates + 2 * (pixel / size);
  const int32_t* x = coordinates + 2 * (size + pixel % size);
  // Every thread takes the same branch, and 8-bit, full-range gray skips the per-sample tests.
  const bool converts = crop.is_rgb || crop.is_video_range || crop.sample_bytes != 1;
  int gray = converts ? average_block<true>(crop, y, x) : average_block<false>(crop, y, x);
  if (mask) gray &= mask[pixel];
  image[pixel] = static_cast<uint8_t>(gray);
  if (input) input[pixel] = static_cast<T>((gray / 255.0f - mean) / std);
}

__global__ void sample_planes(const ReasonCrop* __restrict__ crop, const int32_t* __restrict__ indices,
                              uint8_t* __restrict__ samples, int size) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
  if (pixel >= size * size) return;
  for (int i = 0; i < kPlaneCount; ++i) {
    const ReasonPlane& plane = crop->planes[i];
    const int row = indices[2 * i * size + pixel / size], column = indices[(2 * i + 1) * size + pixel % size];
    const uint8_t* sample = plane.address + row * plane.row_stride + column * plane.column_stride;
    samples[kPlaneCount * pixel + i] = static_cast<uint8_t>(load_sample(*crop, sample));
  }
}

// Sigmoid, equation 10, normalization and cast for one pixel. Returns its probability.
template <typename T>
__device__ float guide_pixel(uint8_t gray, T logit, T& input, float& logit_fp32, float gamma, float mean,
                             float std) {
  logit_fp32 = static_cast<float>(logit);
  const float probability = 1.0f / (1.0f + expf(-logit_fp32));
  input = static_cast<T>((gray / 255.0f * (1.0f - gamma + gamma * probability) - mean) / std);
  return probability;
}

template <typename T>
__global__ void guide(const uint8_t* __restrict__ image, const T* __restrict__ logits, T* __restrict__ input,
                      float* __restrict__ logits_fp32, float* __restrict__ partial_sums, int pixel_count,
                      float gamma, float mean, float std) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int first = thread * kPackSize;
  float sum = 0.0f;
  if (first + kPackSize <= pixel_count) {
    const Pack<uint8_t> gray = reinterpret_cast<const Pack<uint8_t>*>(image)[thread];
    const Pack<T> logit = reinterpret_cast<const Pack<T>*>(logits)[thread];
    Pack<T> guided;
    Pack<float> logit_fp32;
    for (int i = 0; i < kPackSize; ++i)
      sum += guide_pixel(gray.values[i], logit.values[i], guided.values[i], logit_fp32.values[i], gamma, mean,
                         std);
    reinterpret_cast<Pack<T>*>(input)[thread] = guided;
    reinterpret_cast<Pack<float>*>(logits_fp32)[thread] = logit_fp32;
  } else {
    for (int i = first; i < pixel_count; ++i)
      sum += guide_pixel(image[i], logits[i], input[i], logits_fp32[i], gamma, mean, std);
  }
  // One partial sum per warp, without atomics: no buffer needs zeroing, and the total is deterministic.
  for (int step = kWarpSize / 2; step > 0; step /= 2) sum += __shfl_down_sync(0xffffffffu, sum, step);
  if (thread % kWarpSize == 0) partial_sums[thread / kWarpSize] = sum;
}

}  // namespace

int reason_get_cuda_version() { return CUDART_VERSION; }

const char* reason_crop_resize(const ReasonCrop* crop, const int32_t* coordinates, const uint8_t* mask,
                               uint8_t* image, void* input, int size, bool use_fp16, float mean, float std,
                               void* stream) {
  const auto launch_typed = [&](auto kernel, auto* typed_input) {
    return launch(kernel, get_block_count(size * size), kThreadsPerBlock, stream, crop, coordinates, mask,
                  image, typed_input, size, mean, std);
  };
  return use_fp16 ? launch_typed(crop_resize<__half>, static_cast<__half*>(input))
                  : launch_typed(crop_resize<float>, static_cast<float*>(input));
}

const char* reason_sample_planes(const ReasonCrop* crop, const int32_t* indices, uint8_t* samples, int size,
                                 void* stream) {
  return launch(sample_planes, get_block_count(size * size), kThreadsPerBlock, stream, crop, indices, samples,
                size);
}

int reason_get_partial_sum_count(int pixel_count) {
  return get_guide_block_count(pixel_count) * (kThreadsPerBlock / kWarpSize);
}

const char* reason_guide(const uint8_t* image, const void* logits, void* input, float* logits_fp32,
                         float* partial_sums, int pixel_count, bool use_fp16, float gamma, float mean,
                         float std, void* stream) {
  const auto launch_typed = [&](auto kernel, auto* typed_logits, auto* typed_input) {
    return launch(kernel, get_guide_block_count(pixel_count), kThreadsPerBlock, stream, image, typed_logits,
                  typed_input, logits_fp32, partial_sums, pixel_count, gamma, mean, std);
  };
  return use_fp16
             ? launch_typed(guide<__half>, static_cast<const __half*>(logits), static_cast<__half*>(input))
             : launch_typed(guide<float>, static_cast<const float*>(logits), static_cast<float*>(input));
}
