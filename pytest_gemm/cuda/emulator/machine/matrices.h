// Moves the matrices of tensor-core instructions: wmma's loads and stores, ldmatrix, stmatrix and
// movmatrix.
#pragma once

#include "accesses.h"
#include "fragments.h"

namespace emulator {

// Sets a register to a row-major 8×8 matrix of 16-bit elements.
inline void assign_square(const Registers& warp, int32_t operand, const void* square,
                          bool is_transposed) {
  alignas(64) uint32_t cells[WARP_SIZE], upper[WARP_SIZE], lower[WARP_SIZE], indices[WARP_SIZE];
  memcpy(cells, square, ROW);
  if (!is_transposed) return void(memcpy(warp.row(operand), cells, ROW));
  // Each lane takes its column's element from two adjacent rows.
  EACH_LANE(lane) indices[lane] = lane % 4 * 8 + lane / 8;
  permute(upper, cells, indices);
  EACH_LANE(lane) indices[lane] += 4;
  permute(lower, cells, indices);
  warp.assign(operand, [&](unsigned lane) {
    return (upper[lane] >> (lane & 4) * 4 & 0xffff) | lower[lane] >> (lane & 4) * 4 << 16;
  });
}

// Loads or stores a wmma matrix. Operands: the tile's four fields, whether it is transposed
// in memory, the address, the stride in elements, and then the registers.
class StoredTile {
 public:
  StoredTile(Warp& warp, Operands at)
      : warp_(warp),
        registers_(at + 6 + ADDRESS),
        tile_{Part(at[0]), Element(at[1]), at[2], at[3]},
        is_transposed_(at[4]) {
    lines_ = is_transposed_ ? tile_.length : tile_.lines;
    line_bytes_ = (is_transposed_ ? tile_.lines : tile_.length) * tile_.bits() / 8;
    piece_bytes_ = std::min(16, line_bytes_);
    const Lanes lanes(warp, at + 5, FULL_WARP, 1, Action::unknown);
    const uint32_t* strides = warp.row(at[5 + ADDRESS]);
    uint32_t differences = lanes.highest - lanes.lowest;
    EACH_LANE(lane) differences |= strides[lane] ^ strides[0];
    if (differences || !lanes.is_one_aligned_access(1))
      EACH_LANE(lane)
        if (lanes.address(lane) != lanes.first() || strides[lane] != strides[0])
          fail_here(warp, FaultCode::divergent_fragment, 1u << lane);
    start_ = lanes.first(), pitch_ = uint64_t(strides[0]) * tile_.bits() / 8;
    // CUDA's programming guide asks for 32 bytes, but lines of 16 bytes have to be able to lie side
    // by side.
    const uint64_t alignment = std::min(32, line_bytes_);
    if (start_ & (alignment - 1)) fail_here(warp, FaultCode::misaligned, 1, start_, alignment);
    if (pitch_ & (piece_bytes_ - 1)) fail_here(warp, FaultCode::fragment_stride, 1, 0, pitch_);
  }

  void load() {
    piece_bytes_ < 16 ? move<8>(true) : move<16>(true);
    if (tile_.part == Part::sums || piece_bytes_ < 16 ||
        (is_transposed_ ? tile_.bits() != 16 : tile_.bits() == 64))
      return exchange(true);
    // Each register is then eight pieces in a row, as for ldmatrix.
    for (int index = 0, end = tile_.registers(); index < end; ++index)
      assign_square(warp_, registers_[index],
                    element(tile_.corner(index).first, tile_.corner(index).second), is_transposed_);
  }

  void store() {
    exchange(false);
    piece_bytes_ < 16 ? move<8>(false) : move<16>(false);
  }

 private:
  // Moves the matrix as ldmatrix does, with a piece per lane and down the lines first.
  template <unsigned size>
  void move(bool is_load) {
    const int pieces = lines_ * line_bytes_ / size;
    // The offsets within one access have 32 bits, so lines that are further apart move one at a
    // time.
    const int step = pitch_ >> 26 ? 1 : WARP_SIZE;
    const unsigned shift = __builtin_ctz(lines_), last_line = lines_ - 1,
                   pitch = step == 1 ? 0 : pitch_;
    for (int next = 0; next < pieces; next += step) {
      const unsigned first = next / WARP_SIZE * WARP_SIZE;
      const unsigned mask = step == 1 ? 1u << next % WARP_SIZE
                                      : FULL_WARP >> std::max<int>(first + WARP_SIZE - pieces, 0);
      const uint64_t start = start_ + (step == 1 ? (next & last_line) * pitch_ : 0);
      Lanes lanes(event_of(warp_, mask, is_load ? Action::read : Action::write), mask, size, start,
                  [&](unsigned lane) {
                    return ((first + lane) & last_line) * pitch + ((first + lane) >> shift) * size;
                  });
      is_load ? read<size>(warp_, lanes, pieces_ + first * size)
              : write<size>(warp_, lanes, pieces_ + first * size);
      warp_.block->clock.sync_lanes(warp_.index, FULL_WARP);
    }
  }

  char* element(int line, int place) {
    if (is_transposed_) std::swap(line, place);
    const int byte = place * tile_.bits() / 8;
    return pieces_ + (byte & -piece_bytes_) * lines_ + line * piece_bytes_ +
           (byte & (piece_bytes_ - 1));
  }

  void exchange(bool is_load) {
    const int bits = is_transposed_ ? tile_.bits() : std::max(tile_.bits(), 32);
    if (bits == 8) exchange_in<uint8_t>(is_load);
    else if (bits == 16) exchange_in<uint16_t>(is_load);
    else if (bits == 32) exchange_in<uint32_t>(is_load);
    else exchange_in<uint64_t>(is_load);
  }

  template <class Word>
  void exchange_in(bool is_load) {
    constexpr int WORDS = sizeof(Cell<Word>) / sizeof(Word);
    const int run = tile_.run(), line_step = is_transposed_ ? 0 : piece_bytes_;
    for (int index = 0, end = tile_.registers(); index < end; ++index) {
      const auto [line, place] = tile_.corner(index);
      Word* const held = reinterpret_cast<Word*>(warp_.row(registers_[index]));
      for (int along = 0; along < 4; ++along)
        for (int i = 0; i < WORDS; ++i) {
          char* const first = element(line, place + along * run + i);
          for (int down = 0; down < 8; ++down) {
            Word& stored =
                *reinterpret_cast<Word*>(line_step ? first + down * line_step
                                                   : element(line + down, place + along * run + i));
            Word& in_register = held[(down * 4 + along) * WORDS + i];
            is_load ? in_register = stored : stored = in_register;
          }
        }
    }
  }

  Warp& warp_;
  Operands registers_;
  Tile tile_;
  bool is_transposed_;
  int lines_, line_bytes_, piece_bytes_;
  uint64_t start_, pitch_;
  alignas(64) char pieces_[MAX_TILE_BITS / 8];
};

inline void define_matrices() {
  define("wmma.load", "", [](Warp& warp, Operands at) {
    if (warp_has_converged(warp)) StoredTile(warp, at).load();
  });
  define("wmma.store", "", [](Warp& warp, Operands at) {
    if (warp_has_converged(warp)) StoredTile(warp, at).store();
  });
  // Operands: how many matrices, whether they are transposed, the address, and the registers.
  define("ldmatrix", "", [](Warp& warp, Operands at) {
    if (!warp_has_converged(warp)) return;
    Lanes lanes(warp, at + 2, FULL_WARP >> (WARP_SIZE - 8 * at[0]), 16, Action::read);
    alignas(64) char squares[4][ROW];
    if (at[0] < 4) memset(squares, 0, sizeof squares);
    read<16>(warp, lanes, squares[0]);
    warp.block->clock.sync_lanes(warp.index, FULL_WARP);
    for (int i = 0; i < at[0]; ++i) assign_square(warp, at[2 + ADDRESS + i], squares[i], at[1]);
  });
  // Its operands are those of ldmatrix.
  define("stmatrix", "", [](Warp& warp, Operands at) {
    if (!warp_has_converged(warp)) return;
    Lanes lanes(warp, at + 2, FULL_WARP >> (WARP_SIZE - 8 * at[0]), 16, Action::write);
    alignas(64) char squares[4][ROW];
    for (int i = 0; i < at[0]; ++i)
      assign_square({{squares[0]}, FULL_WARP}, i * ROW, warp.row(at[2 + ADDRESS + i]), at[1]);
    write<16>(warp, lanes, squares[0]);
    warp.block->clock.sync_lanes(warp.index, FULL_WARP);
  });
  define("movmatrix", "", [](Warp& warp, Operands at) {
    if (warp_has_converged(warp)) assign_square(warp, at[0], warp.row(at[1]), true);
  });
}

}  // namespace emulator
