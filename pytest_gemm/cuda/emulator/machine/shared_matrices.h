// Reads the matrices that wgmma and tcgen05 find in shared memory by a descriptor, and multiplies
// them with the fragment code of mma.
#pragma once

#include <array>

#include "accesses.h"
#include "swizzle.h"
#include "tensor_cores.h"

namespace emulator {

struct MatrixDescriptor {
  uint32_t start, leading, stride;  // in bytes
  Swizzle swizzle;

  MatrixDescriptor(uint64_t bits, uint32_t width, uint32_t atom)
      : start((bits & 0x3fff) << 4),
        leading((bits >> 16 & 0x3fff) << 4),
        stride((bits >> 32 & 0x3fff) << 4),
        swizzle{width, atom, uint32_t(bits >> 49 & 7)} {}

  static MatrixDescriptor of_wgmma(uint64_t bits) {
    constexpr uint32_t WIDTHS[] = {16, 128, 64, 32};
    return {bits, WIDTHS[bits >> 62], 16};
  }

  static MatrixDescriptor of_tcgen05(uint64_t bits, const Event& event) {
    constexpr uint32_t WIDTHS[] = {16, 128, 128, 0, 64, 0, 32, 0};
    // The manual fixes bits 46 to 48 at 1, but Triton 3.5 leaves them at 0.
    if (!WIDTHS[bits >> 61] || (bits >> 46 & 7) > 1)
      fail_with(FaultCode::invalid_matrix_descriptor, event, bits);
    if (bits >> 52 & 1) fail(FaultCode::product_not_emulated, event);
    return {bits, WIDTHS[bits >> 61], bits >> 61 == 1 ? 32u : 16u};
  }

  // These two are the canonical layouts of the PTX manual. In the first, a cell holds successive
  // elements of one line along K. In the second, it holds one element of each of successive lines.
  uint32_t k_major(uint32_t line, uint32_t cell) const {
    return at(line % 8 * swizzle.width + line / 8 * stride +
              cell * (swizzle.width == 16 ? leading : 16));
  }

  uint32_t mn_major(uint32_t cell, uint32_t k) const {
    if (swizzle.width == 16) return at(cell * stride + k % 8 * 16 + k / 8 * leading);
    const uint32_t across = swizzle.width / 16, down = 128 / swizzle.atom;
    return at(cell % across * 16 + cell / across * leading + k % down * swizzle.width +
              k / down * stride);
  }

 private:
  uint32_t at(uint32_t offset) const { return swizzle(start + offset); }
};

// Reads and checks the cells of one operand.
class CellReader {
 public:
  CellReader(Block& owner, Block& user, Trace trace, const MatrixDescriptor& descriptor)
      : shared_(owner.shared),
        user_(user),
        event_(trace.event),
        sweep_(owner.shared.asynchronous, (trace.swizzle = descriptor.swizzle.code(), trace),
               user.clock) {
    note_use_of(owner, user, trace);
  }

  [[gnu::always_inline]] const char* operator()(uint32_t offset) {
    if (offset + 16 > shared_.size())
      fail(FaultCode::out_of_bounds, event_, SHARED_BASE + SLOT_MARGIN + offset, 16);
    sweep_.add(offset / 16);
    if (const Races& races = user_.grid.races;
        races.is_poisoning() && races.is_poisoned(event_, offset, 16))
      return static_cast<char*>(memset(poison_, races.poison_byte, 16));
    return shared_.read_asynchronously(event_, offset, user_.unwritten_read);
  }

 private:
  SharedMemory& shared_;
  Block& user_;
  Event event_;
  char poison_[16];
  AsynchronousHistory::Sweep sweep_;
};

// Holds 32 bytes along K for each line of A or of B, as the registers that ldmatrix would fill.
struct Panel {
  static constexpr unsigned MAX_LINES = 256;

  alignas(64) char squares[MAX_LINES / 8][2][8][16];

  char* cell(unsigned line, unsigned half) { return squares[line / 8][half][line % 8]; }

  // Fills `count` lines from `to` on with the descriptor's lines from `from` on. `unpack` turns a
  // cell into 16 bytes of whole elements, each of `size` bytes.
  template <class Unpack>
  void load(CellReader&& read, const MatrixDescriptor& descriptor, bool is_mn_major, unsigned size,
            unsigned from, unsigned to, unsigned count, Unpack unpack) {
    if (!is_mn_major) {
      for (unsigned line = 0; line < count; ++line)
        for (unsigned half = 0; half < 2; ++half)
          unpack(cell(to + line, half), read(descriptor.k_major(from + line, half)));
      return;
    }
    const auto transpose = [&]<class T>(T) {
      constexpr unsigned IN_A_CELL = 16 / sizeof(T);
      for (unsigned line = 0; line < count; line += IN_A_CELL)
        for (unsigned k = 0; k < 2 * IN_A_CELL; ++k) {
          T values[IN_A_CELL];
          unpack(reinterpret_cast<char*>(values),
                 read(descriptor.mn_major((from + line) / IN_A_CELL, k)));
          for (unsigned i = 0; i < IN_A_CELL && line + i < count; ++i)
            reinterpret_cast<T*>(cell(to + line + i, k / IN_A_CELL))[k % IN_A_CELL] = values[i];
        }
    };
    size == 1 ? transpose(uint8_t()) : size == 2 ? transpose(uint16_t()) : transpose(uint32_t());
  }

  static void copy_cell(char* to, const char* from) { memcpy(to, from, 16); }

  void negate(unsigned lines, unsigned size) {
    for (unsigned at = size - 1; at < lines * 32; at += size) cell(0, 0)[at] ^= 0x80;
  }

  Fragment sixteen_rows(Element element, unsigned first) {
    static constexpr int32_t ORDER[] = {0, 2 * ROW, ROW, 3 * ROW};
    return {{Part::a, element, 16, length(element)}, {{cell(first, 0)}}, ORDER};
  }

  Fragment columns(Element element, unsigned first, int count) {
    return {{Part::b, element, count, length(element)}, {{cell(first, 0)}}, SUCCESSIVE_ROWS.data()};
  }

  static int length(Element element) { return 256 / ELEMENT_BITS[int(element)]; }

  // These are the operands of registers that lie one after another.
  static constexpr auto SUCCESSIVE_ROWS = [] {
    std::array<int32_t, 128> offsets;
    for (unsigned index = 0; index < offsets.size(); ++index) offsets[index] = index * ROW;
    return offsets;
  }();
};

// Computes 16 rows of D = A·B, and adds C if there is one. `b` starts at the line `first`.
inline void multiply_rows(const Launch& launch, Fragment d, const Fragment& a, Panel& b,
                          Element b_element, unsigned first, const Fragment* c, bool saturates,
                          const float (*b_scales)[2] = nullptr) {
  constexpr int STEP = 32;
  alignas(64) static char ZEROS[ROW];
  static constexpr int32_t SAME_ROW[MAX_SUM_ROWS] = {};
  Fragment addend = c ? *c : Fragment{d, {{ZEROS}}, SAME_ROW};
  for (int column = 0, n = d.length; column < n; column += STEP) {
    addend.length = d.length = std::min(STEP, n - column);
    Fragment columns = b.columns(b_element, first + column, d.length);
    if (b_scales) columns.scales = b_scales + first + column;
    MatrixProduct(d, a, columns, addend, launch.asynchronous_tensor_cores, saturates).run();
    d.operands += d.registers();
    if (c) addend.operands += addend.registers();
  }
}

}  // namespace emulator
