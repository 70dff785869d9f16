#include <cstdint>
#include <cuda_runtime.h>

__global__ void scale_kernel(float* values, int64_t count, float factor) {
  const int64_t index = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= factor;
}

void launch_scale(float* values, int64_t count, float factor, cudaStream_t stream) {
  constexpr int threads = 256;
  if (count > 0) scale_kernel<<<(count + threads - 1) / threads, threads, 0, stream>>>(values, count, factor);
}
