// What the semantics table knows about layers that have modes, or that run
// along a sequence, given their arguments.

#ifndef SB_DIALECT_LAYERS_H
#define SB_DIALECT_LAYERS_H

#include "sb/Dialect/Semantics.h"

namespace sb {

enum class Activity : uint8_t {
  NotApplicable,
  Off, ///< As in evaluation.
  On,  ///< As in training.
};

/// For dropout at a rate above zero, on its own or inside another layer.
Activity getDropout(AtenOp op);

/// For batch norm: `On` if it uses the batch's own statistics.
Activity getBatchStatistics(AtenOp op);

/// The two factors of a matrix product or a convolution, and what is added.
struct Product {
  Value left, right, bias;
};
std::optional<Product> getProduct(AtenOp op);

/// The axis along which a softmax, a running sum or `F.normalize` makes the
/// elements of its first input depend on each other; or -1.
int getMixedAxis(AtenOp op);

/// Whether the op is a detail of `nn.MultiheadAttention`. Its projections see
/// [sequence, batch, features], whatever `batch_first` says.
bool isInMultiheadAttention(AtenOp op);

} // namespace sb

#endif
