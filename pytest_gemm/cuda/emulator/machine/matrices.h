// Implements the tensor-core instructions: mma, wmma, ldmatrix and movmatrix.
//
// A single rule gives every fragment's layout. A line is a row of A or of the accumulator, or a
// column of B. A register covers eight lines, with four lanes on each, and each of those lanes holds
// a run of adjacent elements. Successive registers go down the rows first for A and the accumulator,
// and along K first for B. wmma's layout is not published, so it is given that of mma, which is
// also what sm_80 uses for its accumulators.
#pragma once

#include "dtypes.h"
#include "accesses.h"

namespace emulator {

enum class Element : int32_t { f16, bf16, tf32, f32, f64, e4m3, e5m2, s8, u8, s4, u4, s32 };
enum class Part : int32_t { a, b, sums };

constexpr int MAX_TILE = 16 * 64;

struct Tile {
  Part part;
  Element element;
  int lines, length;

  int bits() const {
    constexpr int BITS[] = {16, 16, 32, 32, 64, 8, 8, 8, 8, 4, 4, 32};
    return BITS[int(element)];
  }
  int in_a_register() const { return std::max(32 / bits(), 1); }
  int registers() const { return lines * length / WARP_SIZE / in_a_register(); }
  int run() const { return part == Part::sums ? 2 : in_a_register(); }

  // Returns the line, and the position along it, of lane 0's first element in a register.
  std::pair<int, int> corner(int index) const {
    const int piece = index * in_a_register() / run(), within = index * in_a_register() % run();
    const int down = lines / 8, along = length / (4 * run());
    if (part == Part::b) return {piece / along * 8, piece % along * 4 * run()};
    return {piece % down * 8, piece / down * 4 * run() + within};
  }
};

inline bool warp_has_converged() {
  if (!have_converged(FULL_WARP)) return false;
  if (now.mask != FULL_WARP) fail_here(FaultCode::divergent_fragment, now.mask);
  clock.sync_lanes(now.warp->index, FULL_WARP);
  return true;
}

template <int count, class C, class Decode>
void unpack_as(const Tile& tile, const int32_t* at, double* matrix, Decode decode) {
  // B is stored with K down its columns.
  const int line_step = tile.part == Part::b ? 1 : tile.length;
  const int step = tile.part == Part::b ? tile.lines : 1, lane_step = tile.run() * step;
  for (int index = 0, end = tile.registers(); index < end; ++index) {
    const auto [line, place] = tile.corner(index);
    const C* cells = row<C>(at[index]);
    for (int i = 0; i < count; ++i) {
      alignas(64) double values[WARP_SIZE];
      EACH_LANE(lane) values[lane] = decode(cells[lane] >> i * (32 / count));
      double* into = matrix + line * line_step + (place + i) * step;
      for (int group = 0; group < 8; ++group, into += line_step)
#pragma GCC unroll 4
        for (int t = 0; t < 4; ++t) into[t * lane_step] = values[group * 4 + t];
    }
  }
}

inline void unpack(const Tile& tile, const int32_t* at, double* matrix) {
  using u32 = uint32_t;
#define AS(name, count, value) \
  case Element::name: return unpack_as<count, u32>(tile, at, matrix, [](u32 x) { return value; })
  switch (tile.element) {
    AS(f16, 2, F16::widen(x));
    AS(bf16, 2, Bf16::widen(x));
    AS(tf32, 1, widen_tf32(x));
    AS(f32, 1, float_of(x));
    AS(e4m3, 4, widen_e4m3(x));
    AS(e5m2, 4, widen_e5m2(x));
    AS(s8, 4, int(int8_t(x)));
    AS(u8, 4, int(x & 0xff));
    AS(s4, 8, int(x << 28) >> 28);
    AS(u4, 8, int(x & 0xf));
    AS(s32, 1, int(x));
    case Element::f64:
      return unpack_as<1, uint64_t>(tile, at, matrix, [](uint64_t x) { return from_cell<double>(x); });
  }
#undef AS
}

inline void pack_sums(const Tile& tile, const int32_t* at, const double* matrix, bool saturates) {
  for (int index = 0, end = tile.registers(); index < end; ++index) {
    const auto [line, place] = tile.corner(index);
    alignas(64) double low[WARP_SIZE], high[WARP_SIZE];
    const double* from = matrix + line * tile.length + place;
    for (int group = 0; group < 8; ++group, from += tile.length)
#pragma GCC unroll 4
      for (int t = 0; t < 4; ++t) low[group * 4 + t] = from[2 * t], high[group * 4 + t] = from[2 * t + 1];
    if (tile.element == Element::f32)
      assign(at[index], [&](unsigned lane) { return float(low[lane]); });
    else if (tile.element == Element::f64)
      assign(at[index], [&](unsigned lane) { return low[lane]; });
    else if (tile.element == Element::f16)
      assign(at[index], [&](unsigned lane) {
        return F16::narrow(rounded_to_odd(low[lane])) | F16::narrow(rounded_to_odd(high[lane])) << 16;
      });
    else
      assign(at[index], [&](unsigned lane) {
        return int32_t(int64_t(saturates ? std::clamp(low[lane], -0x1p31, 0x1p31 - 1) : low[lane]));
      });
  }
}

// Operands: D's registers; m, n, k, the elements of D, A, B and C, whether it saturates; and the
// registers of A, B and C. The first operand of all says how many D has.
inline void multiply(int32_t* at) {
  if (!warp_has_converged()) return;
  const int32_t *results = at + 1, *form = results + at[0], *sources = form + 8;
  const int m = form[0], n = form[1], k = form[2];
  const Tile d = {Part::sums, Element(form[3]), m, n}, a = {Part::a, Element(form[4]), m, k},
             b = {Part::b, Element(form[5]), n, k}, c = {Part::sums, Element(form[6]), m, n};
  alignas(64) double left[MAX_TILE], right[MAX_TILE], sums[MAX_TILE];
  unpack(a, sources, left);
  unpack(b, sources + a.registers(), right);
  unpack(c, sources + a.registers() + b.registers(), sums);
  accumulate_tile(left, right, sums, m, n, k);
  pack_sums(d, results, sums, form[7]);
  ++launch->traffic.matrix_multiplies;
}

// Loads or stores a wmma matrix. Operands: the tile's four fields, whether it is transposed
// in memory, the address, the stride in elements, and then the registers.
class StoredTile {
 public:
  explicit StoredTile(int32_t* at)
      : at_(at), tile_{Part(at[0]), Element(at[1]), at[2], at[3]}, is_transposed_(at[4]) {
    lines_ = is_transposed_ ? tile_.length : tile_.lines;
    line_bytes_ = (is_transposed_ ? tile_.lines : tile_.length) * tile_.bits() / 8;
    const Lanes lanes(at + 5);
    const uint32_t* strides = row(at[5 + ADDRESS]);
    EACH_LANE(lane)
      if (lanes.addresses[lane] != lanes.first() || strides[lane] != strides[0])
        fail_here(FaultCode::divergent_fragment, 1u << lane);
    start_ = lanes.first(), pitch_ = uint64_t(strides[0]) * tile_.bits() / 8;
    // CUDA's programming guide asks for 32 bytes, but lines of 16 bytes have to be able to lie side by side.
    const uint64_t alignment = std::min(32, line_bytes_);
    if (start_ % alignment) fail_here(FaultCode::misaligned, 1, start_, alignment);
    if (pitch_ % std::min(16, line_bytes_)) fail_here(FaultCode::fragment_stride, 1, 0, pitch_);
  }

  void load() {
    line_bytes_ < 16 ? move<8>(true) : move<16>(true);
    exchange(true);
  }

  void store() {
    exchange(false);
    line_bytes_ < 16 ? move<8>(false) : move<16>(false);
  }

 private:
  // Moves the matrix as ldmatrix does, with a piece per lane and down the lines first.
  template <unsigned size>
  void move(bool is_load) {
    const int pieces = lines_ * line_bytes_ / size;
    for (int first = 0; first < pieces; first += WARP_SIZE) {
      Lanes lanes(at_ + 5, FULL_WARP >> std::max<int>(first + WARP_SIZE - pieces, 0));
      alignas(64) char moved[WARP_SIZE][size];
      char* held[WARP_SIZE];
      EACH_LANE_OF(lane, lanes.mask) {
        const int line = (first + lane) & (lines_ - 1), along = (first + lane) / lines_ * size;
        lanes.addresses[lane] = start_ + line * pitch_ + along;
        held[lane] = bytes_ + line * line_bytes_ + along;
        if (!is_load) memcpy(moved[lane], held[lane], size);
      }
      is_load ? read<size>(lanes, moved[0]) : write<size>(lanes, moved[0]);
      if (is_load) EACH_LANE_OF(lane, lanes.mask) memcpy(held[lane], moved[lane], size);
    }
    clock.sync_lanes(now.warp->index, FULL_WARP);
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
    const int line_step = is_transposed_ ? tile_.bits() : 8 * line_bytes_;  // in bits
    const int step = is_transposed_ ? 8 * line_bytes_ : tile_.bits(), run = tile_.run();
    for (int index = 0, end = tile_.registers(); index < end; ++index) {
      const auto [line, place] = tile_.corner(index);
      Word* held = reinterpret_cast<Word*>(row(at_[6 + ADDRESS + index]));
      EACH_LANE(lane)
        for (int i = 0; i < WORDS; ++i, ++held) {
          const unsigned bit = (line + lane / 4) * line_step + (place + lane % 4 * run + i) * step;
          Word& stored = *reinterpret_cast<Word*>(bytes_ + bit / 8);
          is_load ? *held = stored : stored = *held;
        }
    }
  }

  int32_t* at_;
  Tile tile_;
  bool is_transposed_;
  int lines_, line_bytes_;
  uint64_t start_, pitch_;
  alignas(64) char bytes_[MAX_TILE * 2];
};

// Sets a register to a row-major 8×8 matrix of 16-bit elements.
inline void assign_square(int32_t operand, const void* square, bool is_transposed) {
  const uint16_t* elements = static_cast<const uint16_t*>(square);
  if (!is_transposed) {
    memmove(row(operand), square, 128);
    return;
  }
  uint16_t transposed[64];
#pragma GCC unroll 64
  for (int i = 0; i < 64; ++i) transposed[i] = elements[i % 8 * 8 + i / 8];
  memcpy(row(operand), transposed, sizeof transposed);
}

inline void define_matrices() {
  define("mma", "", multiply);
  define("wmma.load", "", [](int32_t* at) { if (warp_has_converged()) StoredTile(at).load(); });
  define("wmma.store", "", [](int32_t* at) { if (warp_has_converged()) StoredTile(at).store(); });
  // Operands: how many matrices, whether they are transposed, the address, and the registers.
  define("ldmatrix", "", [](int32_t* at) {
    if (!warp_has_converged()) return;
    Lanes lanes(at + 2, FULL_WARP >> (WARP_SIZE - 8 * at[0]));
    alignas(64) char squares[4][128];
    read<16>(lanes, squares[0]);
    clock.sync_lanes(now.warp->index, FULL_WARP);
    for (int i = 0; i < at[0]; ++i) assign_square(at[2 + ADDRESS + i], squares[i], at[1]);
  });
  define("movmatrix", "", [](int32_t* at) {
    if (warp_has_converged()) assign_square(at[0], row(at[1]), true);
  });
}

}  // namespace emulator
