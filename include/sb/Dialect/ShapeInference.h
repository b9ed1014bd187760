// Fills in the shapes and dtypes that a graph does not state, from the
// semantics table. What no rule settles stays unknown.

#ifndef SB_DIALECT_SHAPEINFERENCE_H
#define SB_DIALECT_SHAPEINFERENCE_H

#include "sb/Dialect/Size.h"

namespace sb {

/// For an op that returns a list, such as `split`: its length, if known.
std::optional<unsigned> inferListLength(AtenOp op);

/// Refines the types of the op's results. What they already say is kept.
void inferTypes(AtenOp op);

/// The same for every op, in order. Loops keep the types that they carry.
void inferTypes(ProgramOp program);

} // namespace sb

#endif
