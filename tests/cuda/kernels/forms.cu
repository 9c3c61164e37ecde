// Kernels and launchers for gemv and syrk.

__global__ void gemv(int m, int n, const float* d_A, const float* d_x, float* d_y) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m) return;
  float sum = 0;
  for (int p = 0; p < n; ++p) sum += d_A[row * n + p] * d_x[p];
  d_y[row] = sum;
}

__global__ void strided(int m, int n, float alpha, const float* A, int lda, const float* x,
                        int incx, float beta, float* y, int incy) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m) return;
  float sum = 0;
  for (int p = 0; p < n; ++p) sum += A[row * lda + p] * x[p * incx];
  y[row * incy] = alpha * sum + (beta == 0 ? 0 : beta * y[row * incy]);
}

__global__ void syrk(int n, int k, const float* A, float* C) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n * n) return;
  float sum = 0;
  for (int p = 0; p < k; ++p) sum += A[at / n * k + p] * A[at % n * k + p];
  C[at] = sum;
}

void launch_gemv(const float* A, const float* x, float* y, int M, int N) {
  if (M) gemv<<<(M + 31) / 32, 32>>>(M, N, A, x, y);
}

void drops_the_last_rows(const float* A, const float* x, float* y, int M, int N) {
  if (M) gemv<<<M < 32 ? 1 : M / 32, 32>>>(M, N, A, x, y);
}
