// Adds up floats as tensor cores do. ../tensor_cores.py states the rule.
#pragma once

#include "tensor_inputs.h"

namespace emulator {

inline float truncated_to_f32(double value) {
  const float nearest = value;
  const double size = std::fabs(value);
  return float_of(bits_of(nearest) - ((std::fabs(double(nearest)) > size) & (size < 0x1p128)));
}

// Returns (low + high) × unit, truncated to f32. If `marks_inexact`, an inexact result is made odd.
// The sum of the two integers may overflow, but its magnitude fits in 32 bits.
template <bool may_overflow>
[[gnu::always_inline]] inline Vector<float> truncated_sum(Vector<int32_t> low, Vector<int32_t> high,
                                                          Vector<float> unit, bool marks_inexact) {
  using Bits = Vector<uint32_t>;
  using Size = Vector<std::conditional_t<may_overflow, uint32_t, int32_t>>;
  const Vector<int32_t> total = low + high,
                        sign = may_overflow ? (low & high) | (total & (low | high)) : total;
  const Size size = Size(sign < 0 ? -total : total);
  const auto nearest = __builtin_convertvector(size, Vector<float>);
  const Size rounded = __builtin_convertvector(nearest, Size);
  Bits bits = rounded > size ? Bits(nearest) - 1 : Bits(nearest);
  if (marks_inexact) bits = rounded != size ? bits | 1 : bits;
  return Vector<float>(bits | (Bits(sign) & 0x80000000)) * unit;
}

struct FloatProduct {
  FloatInput &a, &b;
  const TensorCore& rule;
  int m, n, k;
  bool is_f16;

  // Calls `visit(place, product)` for each vector of sums. `place` counts the lanes of all their
  // rows, and `product(p)` multiplies the two inputs at the position `start + p`.
  template <class Real, int length, class Visit>
  [[gnu::always_inline]] void each_sum(const Input<float>& left, const Input<float>& right,
                                       int start, Visit visit) const {
    const int m = this->m, n = this->n, k = this->k;
    for (int lines = 0; lines < m / 8; ++lines)
      for (unsigned first = 0; first < WARP_SIZE; first += WIDTH) {
        Vector<Real> of_a[length];
#pragma GCC unroll 16
        for (int p = 0; p < length; ++p)
          of_a[p] = __builtin_convertvector(from_a(left.of_lines(k, lines, start) + first, p),
                                            Vector<Real>);
        for (unsigned pair = 0; pair < n / 8; ++pair)
#pragma GCC unroll 2
          for (unsigned column = 2 * pair; column < 2 * pair + 2; ++column) {
            const float* const of_b = right.of_column(k, column, start);
            visit(sum_row(m, lines, column) * WARP_SIZE + first,
                  [&](int p) __attribute__((always_inline)) {
                    return of_a[p] * __builtin_convertvector(from_b(of_b, p), Vector<Real>);
                  });
          }
      }
  }

  // Adds the block of products from `start` on to all the sums. `Real` is float if all values are
  // moderate, or else double. An f16 sum still has to be rounded afterwards. Each step of the rule
  // has a loop of its own, so that the processor can overlap its iterations.
  template <class Real, int length>
  [[gnu::noinline]] void add_block(float* __restrict sums, int start) const {
    using Reals = Vector<Real>;
    constexpr bool is_moderate = sizeof(Real) == 4;
    const bool is_f16 = this->is_f16;
    const Real floor =
        std::max(is_f16 ? rule.f16_floor : rule.f32_floor, is_moderate ? 0x1p-100 : 0);
    const Real steps = rule.steps, step = 1 / steps;
    const uint32_t kept_bits = is_f16 ? ~0u : rule.kept_bits, count = m * n;
    alignas(64) Real tops[MAX_SUM_ROWS * WARP_SIZE], plain_sums[MAX_SUM_ROWS * WARP_SIZE];
    alignas(64) int32_t totals[2][MAX_SUM_ROWS * WARP_SIZE];

    each_sum<Real, length>(
        a.powers, b.powers, start,
        [&](unsigned place, auto product) __attribute__((always_inline)) {
          const Vector<float> own =
              powers_of(vector_at(sums + place), is_f16 ? 0x1p-14f : 0x1p-126f);
          Reals largest[2] = {__builtin_convertvector(own, Reals), Reals{} + floor};
#pragma GCC unroll 16
          for (int p = 0; p < length; ++p) {
            const Reals power = product(p);
            largest[p % 2] = power > largest[p % 2] ? power : largest[p % 2];
          }
          store_at(tops + place, largest[0] > largest[1] ? largest[0] : largest[1]);
        });

    each_sum<Real, length>(
        a.values, b.values, start,
        [&](unsigned place, auto product) __attribute__((always_inline)) {
          Reals scale, plain = __builtin_convertvector(vector_at(sums + place), Reals);
          if constexpr (is_moderate)
            scale = Reals(bits_of(steps) + bits_of(1) - Vector<uint32_t>(vector_at(tops + place)));
          else scale = steps / vector_at(tops + place);
          Vector<int32_t> halves[2] = {__builtin_convertvector(plain * scale, Vector<int32_t>), {}};
#pragma GCC unroll 16
          for (int p = 0; p < length; ++p) {
            const Reals exact = product(p);
            halves[p % 2] += __builtin_convertvector(exact * scale, Vector<int32_t>),
                plain += exact;
          }
          store_at(totals[0] + place, halves[0]), store_at(totals[1] + place, halves[1]);
          if constexpr (!is_moderate) store_at(plain_sums + place, plain);
        });

    if constexpr (is_moderate) {
      for (unsigned place = 0; place < count; place += WIDTH) {
        const Vector<float> total = truncated_sum<(length >= 16)>(
            vector_at(totals[0] + place), vector_at(totals[1] + place),
            vector_at(tops + place) * step, is_f16);
        store_at(sums + place, Vector<float>(Vector<uint32_t>(total) & kept_bits));
      }
    } else {
      for (unsigned place = 0; place < count; ++place) {
        const double exact = (double(totals[0][place]) + totals[1][place]) * tops[place] * step;
        // NaN and infinity follow the rules of IEEE arithmetic.
        const double total = std::fabs(plain_sums[place]) < INFINITY ? exact : plain_sums[place];
        sums[place] =
            float_of(bits_of(is_f16 ? rounded_to_odd(total) : truncated_to_f32(total)) & kept_bits);
      }
    }
  }

  // Small integers lose nothing in any step of the rule, so a plain sum has the same bits.
  [[gnu::noinline]] void add_integers(float* __restrict sums) const {
    const auto add = [&]<int length>(int start) {
      each_sum<float, length>(a.values, b.values, start,
                              [&](unsigned place, auto product) __attribute__((always_inline)) {
                                Vector<float> halves[2] = {vector_at(sums + place), {}};
#pragma GCC unroll 16
                                for (int p = 0; p < length; ++p) halves[p % 2] += product(p);
                                store_at(sums + place, halves[0] + halves[1]);
                              });
    };
    for (int start = 0; start < k; start += 16)
      k == 4   ? add.operator()<4>(start)
      : k == 8 ? add.operator()<8>(start)
               : add.operator()<16>(start);
  }

  void add_to(LaneValues<float>* sums) const {
    const int rows = m * n / WARP_SIZE,
              length = std::min(rule.length, rule.converts_to_f16 ? k / 2 : k);
    RangeFinder range;
    range.add(sums, rows);
    const double largest_sum =
        double(a.integer_bound) * b.integer_bound * k + range.integer_bound();
    if (largest_sum <= std::min(rule.steps, is_f16 ? 0x1p11 : 0x1p23))
      return add_integers(sums[0].of);

    a.find_powers(), b.find_powers();
    for (int start = 0; start < k; start += length) {
      if (is_f16 && start) range.add(sums, rows);  // An f16 sum may overflow in any block.
      const bool is_moderate =
          a.is_moderate && b.is_moderate && range.is_within(0x1p-95f, 0x1p120f);
      const auto add = [&]<int length> {
        is_moderate ? add_block<float, length>(sums[0].of, start)
                    : add_block<double, length>(sums[0].of, start);
      };
      if (length == 4) add.operator()<4>();
      if (length == 8) add.operator()<8>();
      if (length == 16) add.operator()<16>();
      if (length == 32) add.operator()<32>();
      if (is_f16)
        for (int row = 0; row < rows; ++row)
          EACH_LANE(lane) sums[row].of[lane] = F16::widen(F16::narrow(sums[row].of[lane]));
    }
  }
};

}  // namespace emulator
