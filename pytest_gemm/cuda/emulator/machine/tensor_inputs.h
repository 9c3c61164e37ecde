// Decodes the fragments of A and B for a tensor-core instruction.
//
// The sums stay in the layout of their fragment. For each position along K, the lanes fetch the
// elements of A and of B that their own sums need, so all of them work at once.
#pragma once

#include "dtypes.h"
#include "fragments.h"

namespace emulator {

template <class T>
struct alignas(64) LaneValues {
  T of[WARP_SIZE];
};

// Holds a fragment of A or B with its elements decoded. Each row has one element of a register, and
// so four positions along K, for eight lines. Positions are numbered in the order of the rows. For
// narrow elements that is not their true order, but it is the same in A and B, and keeps blocks
// whole.
template <class T>
struct Input {
  LaneValues<T> rows[MAX_INPUT_ELEMENTS / WARP_SIZE];

  // A row of B is sorted, so that the four values which the lanes of any line need are adjacent.
  [[gnu::always_inline]] void set(int row, const T* values, Part part) {
    if (part == Part::a) return void(memcpy(rows[row].of, values, sizeof rows[row]));
    alignas(64)
        uint32_t sources[WARP_SIZE];  // by the parity of the column, the position, and the column
    EACH_LANE(lane) sources[lane] = (lane % 4 * 2 + lane / 16) * 4 + lane / 4 % 4;
    permute(rows[row].of, values, sources);
  }

  // These two return where the elements for some sums start. A lane has two columns in each eight.
  const T* of_lines(int k, int lines, int position) const {
    return rows[(lines * k + position) / 4].of;
  }
  const T* of_column(int k, int column, int position) const {
    return of_lines(k, column / 2, position) + column % 2 * 16;
  }
};

// These two return each lane's element of A and of B, `p` positions after such a start.
template <class T>
[[gnu::always_inline]] inline Vector<T> from_a(const T* start, unsigned p) {
  Vector<std::conditional_t<sizeof(T) == 8, int64_t, int32_t>> sources;
#pragma GCC unroll 16
  for (int lane = 0; lane < WIDTH; ++lane) sources[lane] = lane / 4 * 4 + p % 4;
  return __builtin_shuffle(vector_at(start + p / 4 * WARP_SIZE), sources);
}

template <class T>
[[gnu::always_inline]] inline Vector<T> from_b(const T* start, unsigned p) {
  return repeated_four(start + p / 4 * WARP_SIZE + p % 4 * 4);
}

// Calls `visit(row, values)` for each element of a lane's registers, in all lanes at once. With
// `is_split`, the rows for the first two elements of each register come before the others.
template <class T, int run, class Decode, class Visit>
[[gnu::always_inline]] inline void decode_as(const Fragment& tile, bool is_split, Decode decode,
                                             Visit visit) {
  const int down = tile.lines / 8, along = tile.length / (4 * run);
  for (int lines = 0; lines < down; ++lines)
    for (int piece = 0; piece < along; ++piece) {
      const Cell<T>* cells =
          tile.row<T>(tile.part == Part::b ? lines * along + piece : piece * down + lines);
#pragma GCC unroll 2
      for (int i = 0; i < run; ++i) {
        alignas(64) T values[WARP_SIZE];
        EACH_LANE(lane) values[lane] = decode(cells[lane] >> i * (32 / run));
        visit(lines * along * run +
                  (run == 4 && is_split ? (i / 2 * along + piece) * 2 + i % 2 : piece * run + i),
              values);
      }
    }
}

#define DECODE(name, T, run, value)  \
  if (tile.element == Element::name) \
  decode_as<T, run>(tile, is_split, [](Cell<T> x) { return value; }, visit)

template <class T>
struct ExactInput : Input<T> {
  explicit ExactInput(const Fragment& tile) {
    constexpr bool is_split = false;
    const auto visit = [&](int row, const T* values) { this->set(row, values, tile.part); };
    if constexpr (std::is_integral_v<T>) {
      DECODE(s8, T, 4, int(int8_t(x)));
      DECODE(u8, T, 4, int(x & 0xff));
      DECODE(s4, T, 8, int(x << 28) >> 28);
      DECODE(u4, T, 8, int(x & 0xf));
    } else {
      DECODE(f64, T, 1, from_cell<double>(x));
    }
  }
};

// Returns 2 to the exponent of each value, which is at least `least` unless the value is zero.
[[gnu::always_inline]] inline Vector<float> powers_of(Vector<float> values, float least) {
  const auto powers = Vector<float>(Vector<uint32_t>(values) & 0x7f800000);
  return values == 0 ? 0 : powers > least ? powers : least;
}

// Finds the range of some values, and whether they are all integers.
class RangeFinder {
 public:
  [[gnu::always_inline]] void add(const LaneValues<float>* rows, int count) {
    for (const LaneValues<float>& row : std::span(rows, count))
      EACH_VECTOR(first) {
        const auto sizes = Vector<uint32_t>(vector_at(row.of + first)) & 0x7fffffff,
                   below = sizes - 1;
        largest_ = sizes > largest_ ? sizes : largest_,
        smallest_ = below < smallest_ ? below : smallest_;
        fractions_ |= Vector<uint32_t>(Vector<float>(sizes) + 0x1p23f - 0x1p23f) ^ sizes;
      }
  }

  // Zeros are always within the range. Outside it, float arithmetic might overflow or underflow.
  [[gnu::always_inline]] bool is_within(float least, float most) const {
    return is_zero(Vector<uint32_t>((largest_ > bits_of(most)) | (smallest_ < bits_of(least))));
  }

  // Returns the largest magnitude if all the values are integers, and otherwise infinity.
  [[gnu::always_inline]] float integer_bound() const {
    if (!is_zero(fractions_)) return INFINITY;
    alignas(64) uint32_t sizes[WIDTH], largest = 0;
    store_at(sizes, largest_);
    for (const uint32_t size : sizes) largest = size > largest ? size : largest;
    return float_of(largest);
  }

 private:
  Vector<uint32_t> largest_ = {}, smallest_ = ~Vector<uint32_t>{}, fractions_ = {};
};

struct FloatInput {
  Input<float> values, powers;
  int rows;
  bool is_moderate;
  float integer_bound, least_normal;

  [[gnu::noinline]] FloatInput(const Fragment tile, const TensorCore& rule)
      : rows(tile.lines * tile.length / WARP_SIZE), least_normal(rule.least_normal) {
    const bool is_split = rule.converts_to_f16;
    const auto visit = [&](int row, const float* decoded)
                           __attribute__((always_inline)) { values.set(row, decoded, tile.part); };
    DECODE(f16, float, 2, F16::widen(x));
    DECODE(bf16, float, 2, Bf16::widen(x));
    DECODE(tf32, float, 1, widen_tf32(x));
    DECODE(e4m3, float, 4, widen_e4m3(x));
    DECODE(e5m2, float, 4, widen_e5m2(x));
    if (tile.scales) scale(tile);
    RangeFinder range;
    range.add(values.rows, rows);
    is_moderate = range.is_within(0x1p-35f, 0x1p35f), integer_bound = range.integer_bound();
  }

  // Each product of a value and its scale is exact.
  [[gnu::noinline]] void scale(const Fragment& tile) {
    least_normal = 0x1p-126f;
    for (int row = 0; row < rows; ++row)
      EACH_LANE(lane) {
        const unsigned line = tile.part == Part::a ? lane / 4 : lane % 4 * 2 + lane / 16;
        values.rows[row].of[lane] *= tile.scales[row / 8 * 8 + line][row / 4 % 2];
      }
  }

  void find_powers() {
    const float least = least_normal;
    for (int row = 0, end = rows; row < end; ++row)
      EACH_VECTOR(first)
        store_at(powers.rows[row].of + first,
                 powers_of(vector_at(values.rows[row].of + first), least));
  }
};

#undef DECODE

// The sums have a row for each element of a lane. This returns the row for eight lines of A, and
// one of the two columns that a lane has among eight lines of B.
inline int sum_row(int a_lines, int lines, int b_column) {
  return (b_column / 2 * (a_lines / 8) + lines) * 2 + b_column % 2;
}

constexpr int MAX_SUM_ROWS = MAX_TILE_BITS / 16 / WARP_SIZE;

}  // namespace emulator
