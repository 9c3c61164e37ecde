// Warp-wide matrix operations. Element i of a fragment, by rows, is slot i / 32 of lane i % 32.
#pragma once

#include "elements.h"
#include "scheduler.h"

namespace emulator {

struct Transfer {
  uint32_t site;
  Action action;
  Fragment fragment;
  char* matrix;
  unsigned leading;
  bool column_major;

  // A line is a row, or a column if the matrix is column-major.
  int lines() const { return column_major ? fragment.columns : fragment.rows; }
  int line_length() const { return column_major ? fragment.rows : fragment.columns; }
  uint64_t line_bytes() const { return line_length() * size_of(fragment.format); }
  uint64_t pitch() const { return uint64_t(leading) * size_of(fragment.format); }
  uint64_t address(int line) const { return reinterpret_cast<uint64_t>(matrix) + line * pitch(); }
};

struct Product {
  uint32_t site;
  Fragment d, a, b, c;
};

// Returns lane 0's part, once it is clear that all 32 lanes have one.
template <class Part>
const Part& whole_warp(void* const* lanes) {
  const auto end = lanes + WARP_SIZE;
  const auto present = std::find_if(lanes, end, [](void* part) { return part; });
  const Part& part = *static_cast<Part*>(*present);
  if (std::count(lanes, end, nullptr)) fail(Problem::divergent_fragment, event_at(part.site));
  return part;
}

// Counted as ldmatrix moves it: 16 bytes a lane, down the lines first.
inline void count_transfer(const Transfer& transfer, bool shared) {
  const unsigned pieces = transfer.lines() * transfer.line_bytes() / 16;
  for (unsigned first = 0; first < pieces; first += WARP_SIZE) {
    Request request = {shared, transfer.action == Action::write, 16};
    for (unsigned i = first; i < std::min(pieces, first + WARP_SIZE); ++i)
      request.addresses[i - first] =
          transfer.address(i % transfer.lines()) + i / transfer.lines() * 16;
    request.count(launch->traffic);
  }
}

template <class Word>
void copy_line(void* const* lanes, const Transfer& transfer, int line) {
  Word* const words = reinterpret_cast<Word*>(transfer.address(line));
  const unsigned columns = transfer.fragment.columns;
  for (int along = 0; along < transfer.line_length(); ++along) {
    const unsigned i = transfer.column_major ? along * columns + line : line * columns + along;
    void* elements = static_cast<Transfer*>(lanes[i % WARP_SIZE])->fragment.elements;
    Word& held = static_cast<Word*>(elements)[i / WARP_SIZE];
    if (transfer.action == Action::read)
      held = words[along];
    else
      words[along] = held;
  }
}

inline void transfer_fragment(void* const* lanes) {
  const Transfer& transfer = whole_warp<Transfer>(lanes);
  const Event event = event_at(transfer.site, transfer.action);
  for (unsigned lane = 1; lane < WARP_SIZE; ++lane) {
    const Transfer& other = *static_cast<Transfer*>(lanes[lane]);
    if (other.matrix != transfer.matrix || other.leading != transfer.leading)
      fail(Problem::divergent_fragment, event);
  }
  // The guide asks for 32 bytes, but lines of 16 bytes have to be able to lie side by side.
  const uint64_t alignment = std::min<uint64_t>(32, transfer.line_bytes());
  if (transfer.address(0) % alignment != 0)
    fail(Problem::misaligned, event, transfer.address(0), alignment);
  if (transfer.pitch() % 16 != 0) fail(Problem::fragment_stride, event, 0, transfer.pitch());

  Space space = {};
  for (int line = 0; line < transfer.lines(); ++line) {
    space = memory.check(event, transfer.address(line), transfer.line_bytes());
    switch (size_of(transfer.fragment.format)) {
      case 1: copy_line<uint8_t>(lanes, transfer, line); break;
      case 2: copy_line<uint16_t>(lanes, transfer, line); break;
      case 4: copy_line<uint32_t>(lanes, transfer, line); break;
      default: copy_line<uint64_t>(lanes, transfer, line);
    }
  }
  suspect_write.settle();
  if (launch->counting) count_transfer(transfer, space == Space::shared);
}

constexpr int MAX_FRAGMENT = 32 * 16;

inline void gather(void* const* lanes, Fragment Product::*which, double* matrix) {
  for (unsigned lane = 0; lane < WARP_SIZE; ++lane) {
    const Fragment fragment = static_cast<Product*>(lanes[lane])->*which;
    for (int i = lane; i < fragment.rows * fragment.columns; i += WARP_SIZE)
      matrix[i] = read_element(fragment.format, fragment.elements, i / WARP_SIZE);
  }
}

inline void multiply(void* const* lanes) {
  const Product& product = whole_warp<Product>(lanes);
  const int m = product.a.rows, n = product.b.columns, k = product.a.columns;
  double a[MAX_FRAGMENT], b[MAX_FRAGMENT], sums[MAX_FRAGMENT];
  gather(lanes, &Product::a, a);
  gather(lanes, &Product::b, b);
  gather(lanes, &Product::c, sums);
  accumulate_tile(a, b, sums, m, n, k);
  for (int i = 0; i < m * n; ++i) {
    const Fragment d = static_cast<Product*>(lanes[i % WARP_SIZE])->d;
    write_accumulator(d.format, d.elements, i / WARP_SIZE, sums[i]);
  }
  ++launch->traffic.matrix_multiplies;
}

void load_fragment(Fragment to, const void* from, unsigned leading, bool column_major) {
  Transfer part = {CALL_SITE, Action::read, to, (char*)from, leading, column_major};
  scheduler.wait_for_lanes(part.site, FULL_WARP, transfer_fragment, &part);
}

void store_fragment(Fragment from, void* to, unsigned leading, bool column_major) {
  Transfer part = {CALL_SITE, Action::write, from, (char*)to, leading, column_major};
  scheduler.wait_for_lanes(part.site, FULL_WARP, transfer_fragment, &part);
}

void multiply_fragments(Fragment d, Fragment a, Fragment b, Fragment c) {
  Product part = {CALL_SITE, d, a, b, c};
  scheduler.wait_for_lanes(part.site, FULL_WARP, multiply, &part);
}

}  // namespace emulator
