// The kernels' launchers. Every pointer is device memory. A launcher only enqueues work on `stream`, so it
// can be captured into a CUDA graph. It returns null, or the reason that the launch failed.
#pragma once

#include <cstdint>

extern "C" {

struct ReasonPlane {
  const uint8_t* address;  // the crop's top left sample
  int64_t row_stride;      // in bytes; may be zero or negative
  int64_t column_stride;
};

// The crop's location and encoding. It is read from device memory, so that one captured graph serves every
// frame and pixel format.
struct ReasonCrop {
  ReasonPlane planes[3];   // gray alone; Y, U and V; or R, G and B, which share their strides
  int64_t is_rgb;          // if not, the first plane is the gray image
  int64_t is_video_range;  // whether black is 16 and white is 235, at 8 bits
  int64_t sample_bytes;    // 1, or 2 for little-endian samples at any alignment
  int64_t bit_depth;
};

// The CUDA version of the compiler, as 1000 x major + 10 x minor.
int reason_get_cuda_version();

// `resampling.create_network_image` into `image`, and `ops.compute_segmenter_input` of it into `input`; both
// size x size. `coordinates` holds 2 x size row positions and then as many column positions, in 256ths of a
// pixel of the crop. `mask` and `input` may be null. `input` is float16 when `use_fp16` is set, and float32
// otherwise. Each pixel is converted to 8-bit, full-range gray as it is read.
const char* reason_crop_resize(const ReasonCrop* crop, const int32_t* coordinates, const uint8_t* mask,
                               uint8_t* image, void* input, int size, bool use_fp16, float mean, float std,
                               void* stream);

// Gathers size x size x 3 interleaved `samples` from the crop's three planes, reduced to 8 bits. For each
// plane, `indices` holds `size` row indices and then as many column indices.
const char* reason_sample_planes(const ReasonCrop* crop, const int32_t* indices, uint8_t* samples, int size,
                                 void* stream);

// How many partial sums `reason_guide` writes for `pixel_count` pixels.
int reason_get_partial_sum_count(int pixel_count);

// `ops.compute_classifier_input` of `pixel_count` pixels into `input`. It also copies the logits to
// `logits_fp32` as float32, and writes `partial_sums`, whose total is the sum of the probability map. Arrays
// are 16-byte aligned.
const char* reason_guide(const uint8_t* image, const void* logits, void* input, float* logits_fp32,
                         float* partial_sums, int pixel_count, bool use_fp16, float gamma, float mean,
                         float std, void* stream);
}
