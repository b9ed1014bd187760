// Recognises a fitting network in a resolved program, from its energy back to
// its input:
//
//   energy := head(h) [+ bias] [+ table[types]]
//   h      := input | act(affine(h)) [* idt] [+ h]

#ifndef SB_PASSES_LOWERING_MATCHFITTING_H
#define SB_PASSES_LOWERING_MATCHFITTING_H

#include "Spellings.h"

namespace sb::fitting {

struct Layer {
  Affine affine;
  StringRef activation;
  /// A tensor, or a number that the program wrote out.
  Value idt;
  std::optional<double> scale;
  bool residual = false;
};

/// The op that is no part of a network, and the rest of a sentence about it.
struct Obstacle {
  AtenOp op;
  std::string why;
};

struct Match {
  /// The op that gives the energy, and the head's product.
  AtenOp root, product;
  Affine head;
  std::optional<Lookup> lookup;
  /// From the first. With none, this is a head alone.
  SmallVector<Layer, 4> layers;
  Value input;
  mlir::Type body;
  /// What lies before the first layer, if it looks meant to be another.
  Obstacle obstacle;
};

/// Nothing unless the op's result is a linear head plus its biases.
std::optional<Match> matchFitting(AtenOp root);

} // namespace sb::fitting

#endif
