cmake_minimum_required(VERSION 3.24)
# No language is enabled up front, so the CPU runtime installs on a machine with no compiler.
project(reason_sdk LANGUAGES NONE)

set(default_choice AUTO)
if(DEFINED ENV{REASON_CUDA})
  set(default_choice "$ENV{REASON_CUDA}")
endif()
set(REASON_CUDA "${default_choice}" CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
if(NOT REASON_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "REASON_CUDA is '${REASON_CUDA}'. Use AUTO, ON or OFF.")
endif()
if(REASON_CUDA STREQUAL "OFF")
  return()
endif()

macro(stop_without_kernels reason)
  if(REASON_CUDA STREQUAL "ON")
    message(FATAL_ERROR "REASON_CUDA is ON, but ${reason}. Put CUDA 12 or 13 on PATH, or set CUDACXX.")
  endif()
  message(STATUS "Installing without the GPU kernels: ${reason}")
  return()
endmacro()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  stop_without_kernels("no working nvcc was found")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for each of these that this nvcc knows, and PTX of the newest for later GPUs.
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known)
  foreach(sm 75 80 86 87 89 90 100 110 120)
    if(known MATCHES "sm_${sm}[\r\n]")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${sm}-real)
      set(newest ${sm})
    endif()
  endforeach()
  list(APPEND CMAKE_CUDA_ARCHITECTURES ${newest}-virtual)
endif()

enable_language(CXX CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  stop_without_kernels("nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than CUDA 12")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_native NO_EXTRAS csrc/module.cpp csrc/kernels.cu)
target_compile_features(_native PRIVATE cxx_std_17 cuda_std_17)
# With the CUDA runtime linked in, the module imports on a machine with no driver.
set_target_properties(_native PROPERTIES CUDA_RUNTIME_LIBRARY Static)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
target_compile_definitions(_native PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:REASON_ARCHITECTURES=\"${architectures}\">")
install(TARGETS _native LIBRARY DESTINATION reason_sdk)
