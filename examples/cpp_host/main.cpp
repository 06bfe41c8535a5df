// A C++ host that embeds the SDK. Its acquisition thread owns one frame buffer, which Python reads in place.
//
//   reason_host MODEL RLD.pgm RLD_SPACING_CM SUP.pgm SUP_SPACING_CM

#include <pybind11/embed.h>
#include <pybind11/numpy.h>

#include <cstdint>
#include <fstream>
#include <future>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace py = pybind11;
using namespace py::literals;

namespace {

struct FrameBuffer {
  std::vector<std::uint8_t> pixels;
  py::ssize_t width = 0, height = 0;
};

// Simulates a frame grabber: fills the buffer from a binary 8-bit PGM file.
void acquire_frame(const std::string& path, FrameBuffer& frame) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int max_value = 0;
  file >> magic >> frame.width >> frame.height >> max_value;
  file.get();
  const auto is_valid_side = [](py::ssize_t side) { return side > 0 && side <= 8192; };
  if (!file || magic != "P5" || max_value != 255 || !is_valid_side(frame.width) ||
      !is_valid_side(frame.height))
    throw std::runtime_error("Cannot read " + path + " as an 8-bit binary PGM file.");
  frame.pixels.resize(frame.width * frame.height);
  if (!file.read(reinterpret_cast<char*>(frame.pixels.data()), frame.pixels.size()))
    throw std::runtime_error(path + " is truncated.");
}

// The SDK behind plain C++ types. Each method takes the GIL, so any thread may call it.
class Exam {
 public:
  // Construct and destroy it with the GIL held.
  explicit Exam(const std::string& model)
      : sdk_(py::module_::import("reason_sdk")), assessor_(sdk_.attr("Assessor")(model)) {}

  // Returns whether the SDK read the host's own memory. The buffer is free again when this returns.
  bool analyze(const char* view, const FrameBuffer& frame, double spacing_cm) {
    py::gil_scoped_acquire gil;
    // Without a base object, pybind11 would copy the pixels.
    py::array_t<std::uint8_t> pixels({frame.height, frame.width}, frame.pixels.data(), py::none());
    pixels.attr("setflags")("write"_a = false);
    py::object scan = sdk_.attr("read_scan")(pixels, "spacing_cm"_a = spacing_cm);
    views_[view] = assessor_.attr("analyze")(scan, "view"_a = view);
    return py::array(scan.attr("frames")[py::int_(0)]).data() == frame.pixels.data();
  }

  std::string assess_as_json() {
    py::gil_scoped_acquire gil;
    py::object result = assessor_.attr("assess")(**views_);
    return py::module_::import("json").attr("dumps")(result.attr("to_dict")()).cast<std::string>();
  }

  void close() {
    py::gil_scoped_acquire gil;
    assessor_.attr("close")();
  }

 private:
  py::object sdk_, assessor_;
  py::dict views_;
};

std::string scan_patient(Exam& exam, char** arguments) {
  FrameBuffer frame;
  for (const char* view : {"rld", "sup"}) {
    acquire_frame(*arguments++, frame);
    const bool is_zero_copy = exam.analyze(view, frame, std::stod(*arguments++));
    std::cerr << view << (is_zero_copy ? ": read in place\n" : ": copied\n");
  }
  return exam.assess_as_json();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << "usage: reason_host MODEL RLD.pgm RLD_SPACING_CM SUP.pgm SUP_SPACING_CM\n";
    return 2;
  }
  // Naming the environment's interpreter makes its packages importable. The host keeps its signal handlers.
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.parse_argv = config.install_signal_handlers = 0;
  PyConfig_SetBytesString(&config, &config.program_name, PYTHON_EXECUTABLE);
  py::scoped_interpreter python(&config, 0, nullptr, /*add_program_dir_to_path=*/false);
  try {
    Exam exam(argv[1]);
    py::gil_scoped_release released_gil;
    std::cout << std::async(std::launch::async, scan_patient, std::ref(exam), argv + 2).get() << '\n';
    exam.close();
  } catch (const py::error_already_set& error) {
    std::cerr << "error: " << py::str(error.value()).cast<std::string>() << '\n';
    return 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
