// Exchanges the runs within each row, so that eight rows of one column fill all 32 banks. Padding
// would do that too, but it costs memory.
#pragma once

struct Swizzled {
  template <int RUNS>
  __device__ static int place(int row, int run) {
    // The banks hold eight runs, so shorter rows share them.
    constexpr int SHARING = RUNS < 8 ? 8 / RUNS : 1;
    return run ^ (row & 7) / SHARING;
  }
};
