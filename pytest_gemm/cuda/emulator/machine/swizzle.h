// Permutes the 16-byte cells of shared memory, as TMA and the tensor cores do.
#pragma once

#include <cstdint>

namespace emulator {

// The pattern depends on the address alone: the number of a 128-byte row is XORed into the position
// within it. In CuTe's terms, a width of 32, 64 or 128 bytes is Swizzle<1, 2 or 3, 4, 3>, and a
// width of 128 with atoms of 32 bytes is Swizzle<2, 5, 2>.
struct Swizzle {
  uint32_t width = 16;  // 16 means no swizzle.
  uint32_t atom = 16;   // the bytes that stay together
  uint32_t first_row = 0;

  uint32_t operator()(uint32_t offset) const {
    return offset ^ (((offset >> 7) - first_row) * atom & (width - 1));
  }

  // Returns what a Trace keeps of it.
  uint8_t code() const { return width + atom / 32; }
};

}  // namespace emulator
