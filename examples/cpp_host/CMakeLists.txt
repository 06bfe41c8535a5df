# With the Python environment that holds the SDK and pybind11 active:
#   cmake -S examples/cpp_host -B build/cpp_host && cmake --build build/cpp_host
cmake_minimum_required(VERSION 3.18)
project(reason_host LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Embed Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_executable(reason_host main.cpp)
target_compile_features(reason_host PRIVATE cxx_std_17)
target_compile_definitions(reason_host PRIVATE PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
target_link_libraries(reason_host PRIVATE pybind11::embed Threads::Threads)
# Extension modules look for Python's symbols in the program when libpython is static.
set_target_properties(reason_host PROPERTIES ENABLE_EXPORTS ON)
