// reason_sdk._native: the launchers of kernels.h, taking addresses as integers.
#include <pybind11/pybind11.h>

#include <stdexcept>

#include "kernels.h"

namespace py = pybind11;
using namespace py::literals;

namespace {

template <typename T = void>
T* to_pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

void throw_on_error(const char* error_message) {
  if (error_message) throw std::runtime_error(error_message);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("CUDA_VERSION") = reason_get_cuda_version();
  module.attr("ARCHITECTURES") = REASON_ARCHITECTURES;
  module.def("get_partial_sum_count", &reason_get_partial_sum_count, "pixel_count"_a);
  module.def(
      "crop_resize",
      [](uintptr_t crop, uintptr_t coordinates, uintptr_t mask, uintptr_t image, uintptr_t input, int size,
         bool use_fp16, float mean, float std, uintptr_t stream) {
        throw_on_error(reason_crop_resize(to_pointer<ReasonCrop>(crop), to_pointer<int32_t>(coordinates),
                                          to_pointer<uint8_t>(mask), to_pointer<uint8_t>(image),
                                          to_pointer(input), size, use_fp16, mean, std, to_pointer(stream)));
      },
      "crop"_a, "coordinates"_a, "mask"_a, "image"_a, "input"_a, "size"_a, "use_fp16"_a, "mean"_a, "std"_a,
      "stream"_a, py::call_guard<py::gil_scoped_release>());
  module.def(
      "sample_planes",
      [](uintptr_t crop, uintptr_t indices, uintptr_t samples, int size, uintptr_t stream) {
        throw_on_error(reason_sample_planes(to_pointer<ReasonCrop>(crop), to_pointer<int32_t>(indices),
                                            to_pointer<uint8_t>(samples), size, to_pointer(stream)));
      },
      "crop"_a, "indices"_a, "samples"_a, "size"_a, "stream"_a, py::call_guard<py::gil_scoped_release>());
  module.def(
      "guide",
      [](uintptr_t image, uintptr_t logits, uintptr_t input, uintptr_t logits_fp32, uintptr_t partial_sums,
         int pixel_count, bool use_fp16, float gamma, float mean, float std, uintptr_t stream) {
        throw_on_error(reason_guide(to_pointer<uint8_t>(image), to_pointer(logits), to_pointer(input),
                                    to_pointer<float>(logits_fp32), to_pointer<float>(partial_sums),
                                    pixel_count, use_fp16, gamma, mean, std, to_pointer(stream)));
      },
      "image"_a, "logits"_a, "input"_a, "logits_fp32"_a, "partial_sums"_a, "pixel_count"_a, "use_fp16"_a,
      "gamma"_a, "mean"_a, "std"_a, "stream"_a, py::call_guard<py::gil_scoped_release>());
}
