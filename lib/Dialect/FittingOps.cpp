// Verifiers of the fitting ops. Kernels trust these sizes with raw memory.

#include "sb/Dialect/Shape.h"

using namespace mlir;
using namespace sb;

static int64_t countElements(Value value) {
  return cast<ShapedType>(value.getType()).getNumElements();
}

static LogicalResult verifyLayer(FittingOp op, LayerAttr layer, int64_t width,
                                 ValueRange &parameters) {
  // Keeps every offset exact, in the doubles that constants pass through too.
  constexpr int64_t widest = 1 << 20;
  if (layer.getActivation() != "tanh" && layer.getActivation() != "silu")
    return op.emitOpError("has an activation other than tanh and silu in ")
           << layer;
  if (std::min(layer.getInputs(), layer.getOutputs()) < 1 ||
      std::max(layer.getInputs(), layer.getOutputs()) > widest)
    return op.emitOpError("needs widths from 1 to ") << widest;
  if (layer.getInputs() != width)
    return op.emitOpError("passes rows of width ") << width << " to " << layer;
  if (layer.getResidual() && layer.getOutputs() != width)
    return op.emitOpError("has a residual layer that changes the width");

  size_t count = 1 + layer.getBias() + layer.getIdt();
  if (parameters.size() < count)
    return op.emitOpError("has too few parameters for ") << layer;
  auto fitsRow = [&](Value vector) {
    return llvm::is_contained({int64_t{1}, layer.getOutputs()},
                              countElements(vector));
  };
  if (countElements(parameters.front()) != width * layer.getOutputs() ||
      !llvm::all_of(parameters.slice(1, count - 1), fitsRow))
    return op.emitOpError("has a parameter of the wrong size for ") << layer;
  parameters = parameters.drop_front(count);
  return success();
}

LogicalResult FittingOp::verify() {
  if (getLayers().empty())
    return emitOpError("needs a layer");
  Shape shape = getShape(getInput());
  int64_t width = !shape.empty() && shape.back().isFixed()
                      ? shape.back().size
                      : cast<LayerAttr>(getLayers()[0]).getInputs();
  ValueRange parameters = getParameters();
  for (LayerAttr layer : getLayers().getAsRange<LayerAttr>()) {
    if (failed(verifyLayer(*this, layer, width, parameters)))
      return failure();
    width = layer.getOutputs();
  }
  if (!parameters.empty())
    return emitOpError("has more parameters than its layers use");
  ValueRange head = getHead();
  if (head.empty() || head.size() > 2 || countElements(head[0]) != width ||
      (head.size() == 2 && countElements(head[1]) != 1))
    return emitOpError("needs a head of ")
           << width << " weights and at most one bias";
  if (!getTable() != !getTypes() ||
      (getTable() && countElements(getTable()) == 0))
    return emitOpError("needs both a table of biases and types, or neither");
  return success();
}

LogicalResult FittingGradOp::verify() {
  if (!getEnergy().getDefiningOp<FittingOp>())
    return emitOpError("needs the result of an sb.fitting");
  return success();
}
