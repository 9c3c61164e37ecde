// Four faults that a run on a GPU has to survive and report. gpu_faults.py launches them.
__device__ inline float dot(const float* a, const float* b, int row, int col, int n, int k) {
  float sum = 0;
  for (int p = 0; p < k; ++p) sum += a[row * k + p] * b[p * n + col];
  return sum;
}

#define ONE_ELEMENT_A_THREAD                            \
  const int i = blockIdx.x * blockDim.x + threadIdx.x;  \
  if (i < m * n) c[i] = dot(a, b, i / n, i % n, n, k);

__global__ void stray_write(int m, int n, int k, const float* a, const float* b, float* c) {
  ONE_ELEMENT_A_THREAD
  if (i == m * n) c[i] = 0;
}

__global__ void illegal_address(int m, int n, int k, const float* a, const float* b, float* c) {
  ONE_ELEMENT_A_THREAD
  if (i == 0 && k > 8) c[1ll << 40] = 0;
}

__global__ void hang(int m, int n, int k, const float* a, const float* b, float* c) {
  ONE_ELEMENT_A_THREAD
  for (volatile int spinning = k > 8; spinning;) {
  }
}

// Each result is handed to a thread of another warp, with no barrier between.
__global__ void missing_barrier(int m, int n, int k, const float* a, const float* b, float* c) {
  __shared__ float results[256];
  const int start = blockIdx.x * 256, i = start + threadIdx.x, other = 255 - threadIdx.x;
  if (i < m * n) results[threadIdx.x] = dot(a, b, i / n, i % n, n, k);
  if (start + other < m * n) c[start + other] = results[other];
}
