// These are the functions that Python calls, to run a kernel that ptx/ has lowered.
#include "atomics.h"
#include "matrices.h"
#include "scheduler.h"
#include "tcgen05.h"
#include "tensor_cores.h"
#include "transfers.h"
#include "wgmma.h"

using namespace emulator;

extern "C" {

// Python calls this first. It returns the names of the operations.
[[gnu::visibility("default")]] const char* machine_open() {
  if (operations.empty()) {
    define_control();
    define_integers();
    define_floats();
    define_memory();
    define_updates();
    define_fences();
    define_barriers();
    define_memory_barriers();
    define_clusters();
    define_bulk_copies();
    define_tensor_map_changes();
    define_collectives();
    define_matrices();
    define_tensor_cores();
    define_wgmma();
    define_tensor_memory();
    define_tcgen05();
  }
  return operation_names.c_str();
}

// The list of accesses that this leaves in `launch` lasts until the next call.
[[gnu::visibility("default")]] void machine_run(const Program* program, Launch* launch) {
  static std::vector<AccessedRange> accesses;
  accesses.clear();
  std::fenv_t host;
  std::fegetenv(&host);
  std::fesetenv(FE_DFL_ENV);  // the host may flush subnormals
  try {
    Grid grid(*program, *launch);
    Scheduler(grid).run();
    if (launch->lists_accesses)
      for (const auto& area : grid.areas) area->list_accesses(accesses);
    launch->accesses = accesses.data(), launch->access_count = accesses.size();
  } catch (const Fault& fault) {
    launch->fault = fault;
  } catch (const std::bad_alloc&) {
    launch->fault.code = FaultCode::out_of_memory;
  }
  std::fesetenv(&host);
}

}  // extern "C"
