// Creating and registering the passes for fitting networks. They are apart from
// the checks, so that what only checks does not link a code generator.

#ifndef SB_PASSES_LOWERING_H
#define SB_PASSES_LOWERING_H

#include "sb/Dialect/Ops.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace sb {

#define GEN_PASS_DECL
#include "sb/Passes/Lowering.h.inc"

void registerLoweringPasses();

/// The tensor of which a value is a copy, in whatever shape and precision.
Value skipCopiesAndCasts(Value value);

} // namespace sb

#endif
