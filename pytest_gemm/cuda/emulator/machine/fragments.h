// Says which lane and register hold each element of a tensor-core instruction's matrices.
//
// A single rule gives every fragment's layout. A line is a row of A or of the accumulator, or a
// column of B. A register covers eight lines, with four lanes on each, and each of those lanes
// holds a run of adjacent elements. Successive registers go down the rows first for A and the
// accumulator, and along K first for B. wmma's layout is not published, so it is given that of mma,
// which is also what sm_80 uses for its accumulators.
#pragma once

#include "block.h"

namespace emulator {

enum class Part : int32_t { a, b, sums };

struct Tile {
  Part part;
  Element element;
  int lines, length;

  int bits() const { return ELEMENT_BITS[int(element)]; }
  int in_a_register() const { return std::max(over(32, bits()), 1); }
  int registers() const { return over(lines * length / WARP_SIZE, in_a_register()); }
  int run() const { return part == Part::sums ? 2 : in_a_register(); }

  // Returns the line, and the position along it, of lane 0's first element in a register.
  std::pair<int, int> corner(int index) const {
    const int piece = over(index * in_a_register(), run()),
              within = index * in_a_register() & (run() - 1);
    const int down = lines / 8, along = over(length, 4 * run());
    if (part == Part::b) return {over(piece, along) * 8, (piece & (along - 1)) * 4 * run()};
    return {(piece & (down - 1)) * 8, over(piece, down) * 4 * run() + within};
  }

  // Divides by a power of two, as every size here is.
  static int over(int value, int divisor) { return value >> __builtin_ctz(divisor); }
};

// A tile, with the registers that hold it. They need not be a warp's.
struct Fragment : Tile {
  Registers file;
  Operands operands;
  const float (*scales)[2] = nullptr;  // of 8-bit inputs, for each 16 bytes of each line

  template <class T = uint32_t>
  Cell<T>* row(int index) const {
    return file.row<T>(operands[index]);
  }
};

inline bool warp_has_converged(Warp& warp) {
  if (warp.live & ~warp.active) return warp.stall(warp.active), false;
  if (warp.mask != FULL_WARP) fail_here(warp, FaultCode::divergent_fragment, warp.mask);
  warp.block->clock.sync_lanes(warp.index, FULL_WARP);
  return true;
}

}  // namespace emulator
