// Moving between symbolic sizes and the sizes that a run saw.

#ifndef SB_DIALECT_SYMBOLS_H
#define SB_DIALECT_SYMBOLS_H

#include "sb/Dialect/Ops.h"

namespace sb {

/// Adds `--dynamic-shapes` to the command line. `SB_DYNAMIC_SHAPES` gives its
/// default. `registerPasses` calls this.
void registerDynamicShapesOption();

/// Whether passes keep symbols, rather than specialise to the sizes seen. True
/// in a process that has not registered the option.
bool useDynamicShapes();

/// Gives a symbol to each size that differs between the steps of a recorded
/// program. Sizes that rise and fall together share one. An op that takes such
/// a size as a plain number says so in `sb.sizes`:
///
///   div(%sum, other = 7) {sb.sizes = {other = "s0"}}
void generalizeShapes(ProgramOp program);

/// Replaces each symbol by the size seen, where there is one.
void specializeShapes(ProgramOp program);

/// What every frontend ends with: symbols are made or removed, and the shapes
/// that follow from the others are filled in.
void settleShapes(ProgramOp program, bool dynamic);

} // namespace sb

#endif
