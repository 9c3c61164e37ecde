"""A torch extension, as generated solutions write one."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

template <class T>
__global__ void product(const T* a, const T* b, T* c, int m, int n, int k) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= m * n) return;
  at::acc_type<T, true> sum = 0;
  for (int p = 0; p < k; ++p) sum += decltype(sum)(a[i / n * k + p]) * b[p * n + i % n];
  c[i] = sum;
}

torch::Tensor matmul(torch::Tensor a, torch::Tensor b, int64_t lost_blocks) {
  TORCH_CHECK(a.is_cuda() && a.is_contiguous(), "a must be contiguous, not ", a.strides());
  b = b.contiguous();
  auto c = torch::empty({a.size(0), b.size(1)}, a.options());
  const int blocks = (c.numel() + 63) / 64 - lost_blocks;
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(a.scalar_type(), "matmul", [&] {
    product<scalar_t><<<blocks, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
        a.data_ptr<scalar_t>(), b.data_ptr<scalar_t>(), c.data_ptr<scalar_t>(), a.size(0),
        b.size(1), a.size(1));
  });
  return c;
}
"""
extension = load_inline(
    "product",
    "torch::Tensor matmul(torch::Tensor a, torch::Tensor b, int64_t lost_blocks);",
    SOURCE,
    functions=["matmul"],
    extra_cuda_cflags=["-O3", "-gencode arch=compute_80,code=sm_80"],
)


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return extension.matmul(a.cuda(), b.to("cuda"), 0)


def loses_a_block(a, b):
    return extension.matmul(a, b, 1)
