// Where parameters lie, and what a caller is told about it.

#include "Plan.h"

namespace sb::kernels {

Packing::Packing(const Network &network, int64_t panel)
    : network(network), panel(panel) {
  auto place = [&](Matrix matrix) {
    matrix.source = parameterSize;
    matrix.packed = packedSize;
    packedSize += matrix.depth * pad(matrix.width);
    return matrices.emplace_back(matrix);
  };
  for (LayerAttr layer : network.layers) {
    int64_t inputs = layer.getInputs();
    int64_t outputs = layer.getOutputs();
    int64_t inputStride = layer.getTransposed() ? 1 : outputs;
    int64_t outputStride = layer.getTransposed() ? inputs : 1;
    Layer &placed = layers.emplace_back();
    placed.forward = place({inputs, outputs, 0, inputStride, outputStride});
    placed.backward = place({outputs, inputs, 0, outputStride, inputStride});
    parameterSize += inputs * outputs;
    for (auto [present, vector] : {std::pair(layer.getBias(), &placed.bias),
                                   std::pair(layer.getIdt(), &placed.idt)}) {
      if (present) {
        *vector = place({1, outputs});
        parameterSize += outputs;
      }
    }
  }
  headBias = network.layers.back().getOutputs();
  typeBias = headBias + network.headBias;
  headSize = typeBias + network.types;
}

Type getElementType(const Network &network, Array array) {
  mlir::Builder builder(network.body.getContext());
  if (array == Array::Types)
    return builder.getI64Type();
  if (llvm::is_contained({Array::Head, Array::HeadTangent, Array::Seed,
                          Array::Energy, Array::HeadGradient},
                         array))
    return builder.getF64Type();
  return network.body;
}

llvm::json::Object describe(StringRef name, const Packing &packing) {
  const Network &network = packing.network;
  return llvm::json::Object{
      {"name", name.str()},
      {"body", network.body.isF32() ? "float32" : "float64"},
      {"inputs", network.layers.front().getInputs()},
      {"types", network.types},
      {"rows", network.rows},
      {"parameter_size", packing.parameterSize},
      {"packed_size", packing.packedSize},
      {"head_size", packing.headSize}};
}

llvm::json::Object describe(const Plan &plan) {
  llvm::json::Array arrays;
  for (Array array : plan.arrays)
    arrays.emplace_back(arrayNames[llvm::to_underlying(array)]);
  return llvm::json::Object{{"arrays", std::move(arrays)},
                            {"row_scratch", plan.rowScratch},
                            {"sums", plan.hasSums()}};
}

} // namespace sb::kernels
