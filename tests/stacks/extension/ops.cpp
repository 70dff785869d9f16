#include <Python.h>

#include <ATen/core/Tensor.h>
// This header includes cuBLAS's and cuSPARSE's, which the toolkit takes from torch's wheels.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

void launch_scale(float* values, int64_t count, float factor, cudaStream_t stream);

static at::Tensor scale_cpu(const at::Tensor& input, double factor) {
  at::Tensor result = input.contiguous().clone();
  float* values = result.data_ptr<float>();
  for (int64_t index = 0; index < result.numel(); ++index) values[index] *= factor;
  return result;
}

static at::Tensor scale_cuda(const at::Tensor& input, double factor) {
  const c10::cuda::CUDAGuard guard(input.device());
  at::Tensor result = input.contiguous().clone();
  launch_scale(result.data_ptr<float>(), result.numel(), factor, c10::cuda::getCurrentCUDAStream());
  return result;
}

TORCH_LIBRARY(scale, library) { library.def("scale(Tensor input, float factor) -> Tensor"); }
TORCH_LIBRARY_IMPL(scale, CPU, library) { library.impl("scale", scale_cpu); }
TORCH_LIBRARY_IMPL(scale, CUDA, library) { library.impl("scale", scale_cuda); }

PyMODINIT_FUNC PyInit__ops() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_ops", nullptr, -1, nullptr};
  return PyModule_Create(&definition);
}
