// How an op maps the axes of its inputs to those of its results.

#ifndef SB_DIALECT_AXISMAP_H
#define SB_DIALECT_AXISMAP_H

#include "sb/Dialect/Shape.h"

namespace sb {

/// Which positions along an input axis one position `i` of the result reads.
struct Reach {
  enum Kind : uint8_t {
    Same,     ///< Position i alone.
    All,      ///< Every position: softmax, a norm.
    Prefix,   ///< Positions 0 to i: cumsum, a recurrent layer.
    Reversed, ///< Position size - 1 - i.
    Window,   ///< offset + i * stride + k * dilation, for each k < size.
    Joined,   ///< The inputs lie end to end along the axis.
    Picked,   ///< Positions that the map cannot name: gather, sort.
  };
  Kind kind = Same;
  int64_t offset = 0, stride = 1, size = 1, dilation = 1;
};

/// An einsum-like signature, in which axes that share a letter line up. Letters
/// are numbers; `noLetter` marks an axis of which nothing is known. `mm` is
/// inputs {0, 2} and {2, 1} with result {0, 1}: letter 2 is summed over.
struct AxisMap {
  using Letters = SmallVector<int, 4>;
  static constexpr int noLetter = -1;

  /// One entry for each input and result of the op, one letter for each axis.
  SmallVector<Letters, 3> inputs;
  SmallVector<Letters, 1> results;
  /// The letters whose reach is not `Same`. For a letter that no result has,
  /// that means `All`.
  llvm::SmallDenseMap<int, Reach, 2> reach;

  /// The axis that has the letter, or -1.
  static int find(const Letters &letters, int letter) {
    const int *found = llvm::find(letters, letter);
    return letter == noLetter || found == letters.end()
               ? -1
               : static_cast<int>(found - letters.begin());
  }
};

/// Fills in a map whose letters all start as `noLetter`. It must cope with any
/// ranks and arguments, since IR may be written by hand.
using AxisRule = void (*)(AtenOp, AxisMap &);

/// The rules that the semantics table refers to.
namespace axes {
void pointwise(AtenOp, AxisMap &);
void reshape(AtenOp, AxisMap &);
void permute(AtenOp, AxisMap &);
void transpose(AtenOp, AxisMap &);
void reduce(AtenOp, AxisMap &);
void select(AtenOp, AxisMap &);
void slice(AtenOp, AxisMap &);
void concatenate(AtenOp, AxisMap &);
void stack(AtenOp, AxisMap &);
void repeat(AtenOp, AxisMap &);
void flip(AtenOp, AxisMap &);
void roll(AtenOp, AxisMap &);
void pad(AtenOp, AxisMap &);
void mixAlongDim(AtenOp, AxisMap &);
void scanAlongDim(AtenOp, AxisMap &);
void pickAlongDim(AtenOp, AxisMap &);
void pickAlongFirst(AtenOp, AxisMap &);
void gather(AtenOp, AxisMap &);
void indexSelect(AtenOp, AxisMap &);
void index(AtenOp, AxisMap &);
void embedding(AtenOp, AxisMap &);
void appendAxis(AtenOp, AxisMap &);
void matmul(AtenOp, AxisMap &);
void addMatmul(AtenOp, AxisMap &);
void linear(AtenOp, AxisMap &);
void einsum(AtenOp, AxisMap &);
void pairwise(AtenOp, AxisMap &);
void distance(AtenOp, AxisMap &);
void convolution(AtenOp, AxisMap &);
void pool1d(AtenOp, AxisMap &);
void pool2d(AtenOp, AxisMap &);
void pool3d(AtenOp, AxisMap &);
void perSample(AtenOp, AxisMap &);
void layerNorm(AtenOp, AxisMap &);
void batchNorm(AtenOp, AxisMap &);
void groupNorm(AtenOp, AxisMap &);
void instanceNorm(AtenOp, AxisMap &);
void attention(AtenOp, AxisMap &);
void recurrent(AtenOp, AxisMap &);
void classLoss(AtenOp, AxisMap &);
} // namespace axes

} // namespace sb

#endif
