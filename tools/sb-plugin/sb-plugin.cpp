// The dialect and the passes, as a plugin for a stock mlir-opt.

#include "sb/Dialect/Ops.h"
#include "sb/Kernels/Generate.h"
#include "sb/Passes/Lowering.h"
#include "sb/Passes/Passes.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

/// Both entry points may be called, and a pass registers only once.
static void registerPassesOnce() {
  [[maybe_unused]] static bool registered = [] {
    sb::registerPasses();
    sb::registerLoweringPasses();
    return true;
  }();
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "sb", SB_VERSION,
          [](mlir::DialectRegistry *registry) {
            registry->insert<sb::SbDialect>();
            sb::kernels::registerDialects(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "sb", SB_VERSION, registerPassesOnce};
}
