// Which axis is the batch, inferred back from the loss.
//
// A loss averages over its samples. Of the axes that it averages over, those
// that weights act on are features, and those with a position table or a
// next-token shift are time. The first of the rest is taken for the batch.

#ifndef SB_ANALYSIS_BATCHAXES_H
#define SB_ANALYSIS_BATCHAXES_H

#include "sb/Analysis/AxisLabels.h"

namespace sb {

enum class Batch : uint8_t {
  No,
  Sampled,   ///< A loss averages over it, after another axis.
  Likely,    ///< The first of several such axes: it may be time.
  Supported, ///< The same, but a convolution or the data set treats it as a
             ///< batch.
  Sole,      ///< The only one: it is time only if the batch is one sequence.
  Collated,  ///< A DataLoader stacked samples along it.
};

class BatchAxes {
public:
  explicit BatchAxes(Facts &facts);

  Batch getRole(unsigned label) const { return roles.lookup(label); }

  /// Whether some parameter, or a slice of one, has the axis.
  bool isOnWeights(unsigned label) const { return onWeights.contains(label); }

private:
  void addLoss(Value perSample, int classAxis, const AxisLabels &labels,
               Batch most = Batch::Collated);

  DenseMap<unsigned, Batch> roles;
  DenseSet<unsigned> onWeights, shifted, collated, batchLike;
};

} // namespace sb

#endif
