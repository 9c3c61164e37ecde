// This is linked with a launcher under emulation. It is a single file, so that it is preprocessed once.
#include "driver.cpp"
#include "guard.cpp"
#include "host_accesses.cpp"
#include "runtime.cpp"

// Reports a function that the emulator lacks, and leaves the launcher, which would otherwise go on
// with results that were never set, such as the handle from cublasCreate.
extern "C" int launcher_abandon(const char* missing_function) {
  report_not_emulated(missing_function);
  if (start) std::longjmp(*start, 1);
  return 0;
}
