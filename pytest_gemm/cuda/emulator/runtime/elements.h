// The elements of a fragment, by their format.
#pragma once

#include "../watcher/formats.h"

namespace emulator {

float widen(Format format, uint16_t bits) {
  return format == Format::f16 ? F16::widen(bits) : Bf16::widen(bits);
}

uint16_t narrow(Format format, double value) {
  const float odd = rounded_to_odd(value);
  return format == Format::f16 ? F16::narrow(odd) : Bf16::narrow(odd);
}

inline unsigned size_of(Format format) {
  switch (format) {
    case Format::i8:
    case Format::u8: return 1;
    case Format::f16:
    case Format::bf16: return 2;
    case Format::f64: return 8;
    default: return 4;
  }
}

inline double read_element(Format format, const void* elements, int i) {
  switch (format) {
    case Format::f16:
    case Format::bf16: return widen(format, static_cast<const uint16_t*>(elements)[i]);
    case Format::tf32: return widen_tf32(static_cast<const uint32_t*>(elements)[i]);
    case Format::f32: return static_cast<const float*>(elements)[i];
    case Format::f64: return static_cast<const double*>(elements)[i];
    case Format::i8: return static_cast<const int8_t*>(elements)[i];
    case Format::u8: return static_cast<const uint8_t*>(elements)[i];
    default: return static_cast<const int32_t*>(elements)[i];
  }
}

inline void write_accumulator(Format format, void* elements, int i, double value) {
  switch (format) {
    case Format::f16: static_cast<uint16_t*>(elements)[i] = narrow(format, value); break;
    case Format::f64: static_cast<double*>(elements)[i] = value; break;
    case Format::i32: static_cast<uint32_t*>(elements)[i] = int64_t(value); break;
    default: static_cast<float*>(elements)[i] = value;
  }
}

}  // namespace emulator
