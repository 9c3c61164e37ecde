// This is included before every file that nvcc compiles, so that Python can call its launchers.
#pragma once

#include <stdint.h>  // Kernels often use these types without including them.

namespace pytest_gemm {

// An exception or a failed assert ends the call, and is kept as its refusal.
void guard(void (*call)(void*), void* closure);

template <class Call>
void guard(Call call) {
  guard([](void* closure) { (*static_cast<Call*>(closure))(); }, &call);
}

template <class Result, class... Parameter>
void* guarded(Result (*launcher)(Parameter...)) {
  static Result (*const kept)(Parameter...) = launcher;
  return (void*)+[](Parameter... value) { guard([&] { kept(static_cast<Parameter&&>(value)...); }); };
}

}  // namespace pytest_gemm
