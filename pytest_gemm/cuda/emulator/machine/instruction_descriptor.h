// Decodes the instruction descriptor of tcgen05.mma, and the narrow dtypes that it may name.
#pragma once

#include "dtypes.h"
#include "fragments.h"

namespace emulator {

// A dtype of 4 or 6 bits. All its values are e4m3 values too, so it is multiplied as that.
struct NarrowFloat {
  unsigned bits, fraction_bits;

  char to_e4m3(unsigned code) const {
    const unsigned exponent_bits = bits - 1 - fraction_bits, size = code & ((1u << (bits - 1)) - 1),
                   exponent = size >> fraction_bits, fraction = size & ((1u << fraction_bits) - 1);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const float value = std::ldexp(float(exponent ? fraction | 1u << fraction_bits : fraction),
                                   int(std::max(exponent, 1u)) - bias - int(fraction_bits));
    return (size ? (bits_of(value) >> 20) - ((127 - 7) << 3) : 0) | (code >> (bits - 1) & 1) << 7;
  }
};

// Says how an operand's elements are stored.
struct InputType {
  Element element;
  NarrowFloat narrow = {};  // It has no bits if the elements are stored as they are.
  char codes[64];           // the e4m3 code of each narrow one

  InputType(Element element) : element(element) {}
  InputType(NarrowFloat narrow) : element(Element::e4m3), narrow(narrow) {
    for (unsigned code = 0; code < 1u << narrow.bits; ++code) codes[code] = narrow.to_e4m3(code);
  }

  unsigned size() const { return ELEMENT_BITS[int(element)] / 8; }

  // Unpacks 16 values that lie side by side, as they do in shared memory.
  void unpack(char* to, const char* from) const {
    if (!narrow.bits) return void(memcpy(to, from, 16));
    unsigned __int128 packed = 0;
    memcpy(&packed, from, 2 * narrow.bits);
    for (unsigned i = 0; i < 16; ++i)
      to[i] = codes[packed >> i * narrow.bits & ((1u << narrow.bits) - 1)];
  }

  // Unpacks 16 values that each have a byte, as they do in tensor memory.
  void unpack_bytes(char* values) const {
    for (unsigned i = 0; narrow.bits && i < 16; ++i)
      values[i] = codes[values[i] >> (narrow.bits == 4 ? 2 : 0) & ((1u << narrow.bits) - 1)];
  }
};

struct InstructionDescriptor {
  uint32_t bits;
  ProductKind kind;

  unsigned field(unsigned first, unsigned width) const {
    return bits >> first & ((1u << width) - 1);
  }

  bool is_scaled() const { return kind >= ProductKind::mxf8f6f4; }
  bool is_dense_fp4() const { return kind >= ProductKind::mxf4; }  // K is 64, at two values a byte.
  bool is_sparse() const { return field(2, 1); }
  bool saturates() const { return kind == ProductKind::i8 && field(3, 1); }
  bool negates() const { return field(13, 1) != field(14, 1); }
  bool is_transposed(Part part) const { return field(part == Part::a ? 15 : 16, 1); }
  unsigned n() const { return field(17, 6) * 8; }
  unsigned m() const { return field(24, 5) * 16; }
  bool has_ue8m0_scales() const { return field(23, 1); }
  unsigned scale_byte(Part part) const { return field(part == Part::a ? 29 : 4, 2); }

  Element sums() const {
    return is_scaled() || field(4, 2) == 1 ? Element::f32
           : field(4, 2)                   ? Element::s32
                                           : Element::f16;
  }

  unsigned type_code(Part part) const { return field(part == Part::a ? 7 : 10, 3); }

  InputType input(Part part) const {
    const unsigned code = type_code(part);
    if (kind == ProductKind::f16) return code ? Element::bf16 : Element::f16;
    if (kind == ProductKind::tf32) return Element::tf32;
    if (kind == ProductKind::i8) return code ? Element::s8 : Element::u8;
    if (is_dense_fp4() || code == 5) return NarrowFloat{4, 1};
    if (code >= 3) return NarrowFloat{6, code == 3 ? 3u : 2u};
    return code ? Element::e5m2 : Element::e4m3;
  }

  bool is_valid(unsigned blocks) const {
    // For each kind, these have a bit for each code that A and B, and that D, may have.
    constexpr uint8_t INPUTS[] = {0b11, 0b100, 0b11, 0b111011, 0b111011, 0b10, 0b10},
                      SUMS[] = {0b11, 0b10, 0b100, 0b11, 0b1111, 0b101, 0b101};
    const bool has_valid_types = INPUTS[int(kind)] >> type_code(Part::a) &
                                 INPUTS[int(kind)] >> type_code(Part::b) &
                                 SUMS[int(kind)] >> field(4, 2) & 1;
    const bool has_valid_rows =
        m() == 128 * blocks || (m() == 64 * blocks && !(is_scaled() && blocks == 1));
    return has_valid_types && has_valid_rows && n() && n() <= 256 && n() % (8 * blocks) == 0;
  }
};

}  // namespace emulator
