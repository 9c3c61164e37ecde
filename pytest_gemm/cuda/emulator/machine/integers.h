// Implements integer arithmetic and bit operations.
#pragma once

#include "warp.h"

namespace emulator {

template <class T>
void define_comparisons(const char* type) {
  lanewise("eq", type, [](T a, T b) -> uint32_t { return a == b; });
  lanewise("ne", type, [](T a, T b) -> uint32_t { return (a < b) | (a > b); });
  lanewise("lt", type, [](T a, T b) -> uint32_t { return a < b; });
  lanewise("le", type, [](T a, T b) -> uint32_t { return a <= b; });
}

template <class T>
T low_bits(uint32_t count) {
  return count >= 8 * sizeof(T) ? ~T(0) : (T(1) << count) - 1;
}

// These give the same low bits for any sign and any narrower width.
template <class T>
void define_signless(const char* type) {
  constexpr uint32_t BITS = 8 * sizeof(T);
  lanewise("mov", type, [](T a) { return a; });
  lanewise("add", type, [](T a, T b) { return a + b; });
  lanewise("sub", type, [](T a, T b) { return a - b; });
  lanewise("mul", type, [](T a, T b) { return a * b; });
  lanewise("mad", type, [](T a, T b, T c) { return a * b + c; });
  lanewise("neg", type, [](T a) { return -a; });
  lanewise("and", type, [](T a, T b) { return a & b; });
  lanewise("or", type, [](T a, T b) { return a | b; });
  lanewise("xor", type, [](T a, T b) { return a ^ b; });
  lanewise("not", type, [](T a) { return ~a; });
  lanewise("shl", type, [](T a, uint32_t by) { return by < BITS ? a << by : 0; });
  lanewise("selp", type, [](T a, T b, uint32_t first) { return first & 1 ? a : b; });
  lanewise("carry", type,
           [](T a, T b, T in) -> uint32_t { return (a + b < a) | (a + b + in < in); });
  lanewise("popc", type, [](T a) -> uint32_t { return __builtin_popcountll(a); });
  lanewise("clz", type, [](T a) -> uint32_t { return a ? __builtin_clzll(a) + BITS - 64 : BITS; });
  lanewise("brev", type, [](T a) {
    T reversed = 0;
    for (; a; a &= a - 1) reversed |= T(1) << (BITS - 1 - __builtin_ctzll(a));
    return reversed;
  });
  lanewise("bfi", type, [](T field, T base, uint32_t start, uint32_t length) {
    start &= 0xff;
    const T chosen = low_bits<T>(start + (length & 0xff)) & ~low_bits<T>(start);
    return (base & ~chosen) | (field << start % BITS & chosen);
  });
}

template <class T, class Wide>
void define_signed_or_not(const char* type) {
  constexpr uint32_t BITS = 8 * sizeof(T);
  constexpr bool is_signed = std::is_signed_v<T>;
  using Bits = std::make_unsigned_t<T>;
  define_comparisons<T>(type);
  lanewise("min", type, [](T a, T b) { return a < b ? a : b; });
  lanewise("max", type, [](T a, T b) { return a > b ? a : b; });
  lanewise("abs", type, [](T a) -> T { return a < 0 ? -a : a; });
  lanewise("mul.hi", type, [](T a, T b) -> T { return Wide(a) * b >> BITS; });
  if constexpr (BITS < 64) lanewise("mul.wide", type, [](T a, T b) -> Wide { return Wide(a) * b; });
  // A GPU does not trap on a division by zero.
  lanewise("div", type, [](T a, T b) -> T {
    return !b ? -1 : is_signed && b == T(-1) ? -a : a / b;
  });
  lanewise("rem", type, [](T a, T b) -> T {
    return !b ? -1 : is_signed && b == T(-1) ? 0 : a % b;
  });
  lanewise("shr", type, [](T a, uint32_t by) -> T { return by < BITS ? a >> by : -T(a < 0); });
  if constexpr (BITS >= 32)
    lanewise("bfe", type, [](T a, uint32_t start, uint32_t length) -> T {
      start &= 0xff, length &= 0xff;
      const Bits kept = low_bits<Bits>(length), field = start < BITS ? a >> start : -T(a < 0);
      const bool is_negative = is_signed && length && field >> (std::min(length, +BITS) - 1) & 1;
      return is_negative ? field | ~kept : field & kept;
    });
}

template <class A, class B>
void define_dot_products(const char* types) {
  lanewise("dp4a", types, [](uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += A(a >> shift) * B(b >> shift);
    return sum;
  });
  lanewise("dp2a", types, [](uint32_t a, uint32_t b, uint32_t sum) -> uint32_t {
    using Half = std::conditional_t<std::is_signed_v<A>, int16_t, uint16_t>;
    return sum + Half(a) * B(b) + Half(a >> 16) * B(b >> 8);
  });
}

inline void define_integers() {
  using u32 = uint32_t;
  define_signless<u32>("u32");
  define_signless<uint64_t>("u64");
  define_signed_or_not<uint16_t, u32>("u16");
  define_signed_or_not<int16_t, int32_t>("s16");
  define_signed_or_not<u32, uint64_t>("u32");
  define_signed_or_not<int32_t, int64_t>("s32");
  define_signed_or_not<uint64_t, unsigned __int128>("u64");
  define_signed_or_not<int64_t, __int128>("s64");
  define_dot_products<uint8_t, uint8_t>("u32.u32");
  define_dot_products<uint8_t, int8_t>("u32.s32");
  define_dot_products<int8_t, uint8_t>("s32.u32");
  define_dot_products<int8_t, int8_t>("s32.s32");
  lanewise("join", "u32", [](u32 low, u32 high) { return (low & 0xffff) | high << 16; });
  lanewise("join", "u64", [](u32 low, u32 high) { return low | uint64_t(high) << 32; });
  lanewise("lop3", "u32", [](u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i)
      result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(table >> i & 1);
    return result;
  });
  lanewise("prmt", "u32", [](u32 low, u32 high, u32 choices) {
    u32 result = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const u32 choice = choices >> 4 * i, byte = (choice & 4 ? high : low) >> 8 * (choice & 3);
      result |= (choice & 8 ? -(byte >> 7 & 1) & 0xff : byte & 0xff) << 8 * i;
    }
    return result;
  });
}

}  // namespace emulator
