// The one place that knows about views, in-place writes and `.grad`.

#ifndef SB_DIALECT_RESOLVEMUTATION_H
#define SB_DIALECT_RESOLVEMUTATION_H

#include "sb/Dialect/Ops.h"

namespace sb {

/// Rewrites a program, in which a value is a tensor object, into plain
/// dataflow, and marks it `resolved`. Does nothing if it already is.
///
///   %row = select(%t)            %row = select(%t)
///   add_(%row, %x)         =>    %sum = add(%row, %x)
///   sum(%t)                      %t1 = sb.update %t with(%sum) at(%row)
///                                sum(%t1)
///
/// A view that is read after its base changed is computed again. Gradients
/// become values that run through `sb.backward`, `sb.clear_grad` and `sb.step`.
void resolveMutation(ProgramOp program);

} // namespace sb

#endif
