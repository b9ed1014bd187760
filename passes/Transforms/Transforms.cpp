// The passes that change a program.

#include "sb/Dialect/ResolveMutation.h"
#include "sb/Dialect/Symbols.h"
#include "sb/Passes/Passes.h"

namespace sb {
#define GEN_PASS_DEF_STRIPOBSERVATIONS
#define GEN_PASS_DEF_INFERSHAPES
#define GEN_PASS_DEF_RESOLVEMUTATION
#include "sb/Passes/Passes.h.inc"
} // namespace sb

using namespace sb;

namespace {
struct StripObservations : impl::StripObservationsBase<StripObservations> {
  void runOnOperation() override {
    getOperation().walk(
        [](Operation *op) { op->removeDiscardableAttr(observedAttrName); });
  }
};

struct InferShapes : impl::InferShapesBase<InferShapes> {
  void runOnOperation() override {
    for (ProgramOp program : getOperation().getOps<ProgramOp>())
      settleShapes(program, useDynamicShapes());
  }
};

struct ResolveMutation : impl::ResolveMutationBase<ResolveMutation> {
  void runOnOperation() override {
    for (ProgramOp program : getOperation().getOps<ProgramOp>())
      resolveMutation(program);
  }
};
} // namespace
