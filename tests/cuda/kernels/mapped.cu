// Kernels for `launch.tensor_map` and `cluster`.
#include <cuda.h>

using Descriptor = CUtensorMap;

// Copies the first box of one tensor of rank 3 to another.
__global__ void copy_box(const __grid_constant__ CUtensorMap from,
                         const __grid_constant__ Descriptor to, int bytes) {
  __shared__ alignas(1024) char box[1024];
  __shared__ unsigned long long landed;
  asm volatile(
      "{ .reg .pred done;\n"
      "mbarrier.init.shared.b64 [%3], 1;\n"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %4;\n"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%2], [%0, {%5, %5, %5}], [%3];\n"
      "again: mbarrier.try_wait.parity.shared.b64 done, [%3], 0;\n"
      "@!done bra again;\n"
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%5, %5, %5}], [%2];\n"
      "cp.async.bulk.commit_group;\n"
      "cp.async.bulk.wait_group 0; }" ::"l"(&from),
      "l"(&to), "r"(unsigned(__cvta_generic_to_shared(box))),
      "r"(unsigned(__cvta_generic_to_shared(&landed))), "r"(bytes), "r"(0)
      : "memory");
}

__global__ void ranks(int* out) {
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(out[blockIdx.x]));
}
