// Turns a lowered module into machine code, PTX or a C header.

#ifndef SB_KERNELS_BACKEND_H
#define SB_KERNELS_BACKEND_H

#include "sb/LLVM.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace sb::kernels {

/// Empty fields stand for the host. Given a triple alone, the CPU is the oldest
/// of its kind that has FMA.
struct Machine {
  std::string triple, cpu;
};

/// The oldest GPU, whose PTX all later ones run too.
constexpr llvm::StringLiteral defaultGpu = "sm_75";

/// What an emulated GPU kernel calls in place of NVVM's intrinsics.
constexpr llvm::StringLiteral threadHook = "sbEmulatedThread";
constexpr llvm::StringLiteral blockHook = "sbEmulatedBlock";
constexpr llvm::StringLiteral barrierHook = "sbEmulatedBarrier";

/// All that a context needs for the functions below.
void registerBackend(mlir::DialectRegistry &registry);
void initializeTargets();

llvm::Expected<std::string> emitObject(mlir::ModuleOp lowered,
                                       const Machine &machine);
llvm::Expected<std::string> emitPtx(mlir::ModuleOp lowered, StringRef gpu);
/// An object file for the host, from the LLVM IR that `emitPtx` compiles.
llvm::Expected<std::string> emitEmulated(mlir::ModuleOp lowered);
llvm::Expected<std::string> emitHeader(mlir::ModuleOp lowered);

/// The text of the module's layout, if it was lowered for `target` (or for
/// any).
llvm::Expected<StringRef> getLayout(mlir::ModuleOp lowered,
                                    StringRef target = "");

} // namespace sb::kernels

#endif
