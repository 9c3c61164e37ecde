// Multiplies a warp's fragments, for mma and wmma.mma, and a tile at a time for wgmma and tcgen05.
#pragma once

#include "float_products.h"

namespace emulator {

// Computes D = A·B + C. `rules` has the tensor core's rule for each element type.
class MatrixProduct {
 public:
  MatrixProduct(const Fragment& d, const Fragment& a, const Fragment& b, const Fragment& c,
                const TensorCore* rules, bool saturates)
      : d_(d),
        a_(a),
        b_(b),
        c_(c),
        rules_(rules),
        saturates_(saturates),
        k_(a.length),
        sum_rows_(d.lines * d.length / WARP_SIZE) {}

  void run() {
    if (d_.element == Element::s32) multiply_exactly<int32_t>();
    else if (d_.element == Element::f64) multiply_exactly<double>();
    else multiply_floats();
  }

 private:
  template <class T>
  [[gnu::noinline]] void multiply_exactly() {
    const ExactInput<T> a(a_), b(b_);
    LaneValues<T> sums[MAX_SUM_ROWS];
    for (int lines = 0; lines < d_.lines / 8; ++lines)
      for (int column = 0; column < d_.length / 4; ++column)
        for (unsigned first = 0; first < WARP_SIZE; first += WIDTH) {
          const int row = sum_row(d_.lines, lines, column);
          const Vector<T> addend = vector_at(reinterpret_cast<const T*>(c_.row<T>(row)) + first);
          Vector<T> total = std::is_integral_v<T> ? Vector<T>{} : addend;
          for (int start = 0; start < k_; start += 4)
#pragma GCC unroll 4
            for (int p = 0; p < 4; ++p) {
              const Vector<T> left = from_a(a.of_lines(k_, lines, start) + first, p),
                              right = from_b(b.of_column(k_, column, start), p);
              if constexpr (std::is_integral_v<T>) total += left * right;
              else
                for (int lane = 0; lane < WIDTH; ++lane)
                  total[lane] = std::fma(left[lane], right[lane], total[lane]);
            }
          if constexpr (std::is_integral_v<T>) {
            const Vector<T> wrapped = total + addend,
                            overflows = (wrapped ^ total) & (wrapped ^ addend);
            total = !saturates_ ? wrapped : overflows < 0 ? (addend >> 31) ^ INT32_MAX : wrapped;
          }
          store_at(sums[row].of + first, total);
        }
    for (int row = 0; row < sum_rows_; ++row)
      memcpy(d_.row<T>(row), sums[row].of, sizeof sums[row]);
  }

  [[gnu::noinline]] void multiply_floats() {
    const TensorCore& rule = rules_[int(a_.element)];
    const bool is_f16 = d_.element == Element::f16;
    FloatInput a(a_, rule), b(b_, rules_[int(b_.element)]);
    const FloatProduct product = {a, b, rule, d_.lines, d_.length, k_, is_f16};
    LaneValues<float> sums[MAX_SUM_ROWS];
    for (int row = 0; row < sum_rows_; ++row)
      if (c_.element == Element::f16) {
        const uint32_t* const pairs = c_.row(row / 2);
        EACH_LANE(lane) sums[row].of[lane] = F16::widen(pairs[lane] >> row % 2 * 16);
      } else {
        memcpy(sums[row].of, c_.row(row), ROW);
      }
    if (rule.converts_to_f16) {
      LaneValues<float> products[MAX_SUM_ROWS] = {};
      product.add_to(products);
      for (int row = 0; row < sum_rows_; ++row)
        EACH_LANE(lane) {
          float& sum = sums[row].of[lane];
          sum = is_f16 ? rounded_to_odd(double(sum) + products[row].of[lane])
                       : sum + products[row].of[lane];
        }
    } else {
      product.add_to(sums);
    }
    for (int index = 0, end = d_.registers(); index < end; ++index)
      if (is_f16)
        d_.file.assign(d_.operands[index], [&](unsigned lane) {
          return F16::narrow(sums[2 * index].of[lane]) | F16::narrow(sums[2 * index + 1].of[lane])
                                                             << 16;
        });
      else memcpy(d_.row(index), sums[index].of, ROW);
  }

  const Fragment &d_, &a_, &b_, &c_;
  const TensorCore* rules_;
  bool saturates_;
  int k_, sum_rows_;
};

// Operands: how many registers D has, and those; m, n, k, the elements of D, A, B and C, and
// whether it saturates; and the registers of A, B and C.
inline void multiply_fragments(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  const Operands form = at + 1 + at[0];
  const int m = form[0], n = form[1], k = form[2];
  const Fragment d = {{Part::sums, Element(form[3]), m, n}, warp, at + 1},
                 a = {{Part::a, Element(form[4]), m, k}, warp, form + 8},
                 b = {{Part::b, Element(form[5]), n, k}, warp, a.operands + a.registers()},
                 c = {{Part::sums, Element(form[6]), m, n}, warp, b.operands + b.registers()};
  MatrixProduct(d, a, b, c, warp.block->grid.launch.tensor_cores, form[7]).run();
  ++warp.block->traffic.matrix_multiplies;
}

inline void define_tensor_cores() { define("mma", "", multiply_fragments); }

}  // namespace emulator
