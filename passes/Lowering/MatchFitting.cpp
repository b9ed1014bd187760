#include "MatchFitting.h"

#include "sb/Dialect/Semantics.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace sb::fitting {
namespace {
class Matcher {
public:
  explicit Matcher(AtenOp root) { match.root = root; }

  std::optional<Match> run();

private:
  AtenOp getOp(Value value) const;
  Value skip(Value value, bool casts = false) const;
  AtenOp getRowOp(Value value) const { return getOp(skip(value)); }

  bool matchEnergy(Value value, int depth);
  std::optional<Affine> matchAffine(Value value, bool mayAddBias = true) const;
  Value matchSilu(AtenOp op) const;
  std::optional<Layer> matchActivation(Value value) const;
  std::optional<Layer> matchScaled(Value value) const;
  std::optional<Layer> matchLayer(Value value) const;
  bool findProduct(Value value, SmallVector<AtenOp> &path) const;
  Obstacle findObstacle(Value value) const;

  Match match;
};
} // namespace

/// Null where the op is not differentiated as the energy is.
AtenOp Matcher::getOp(Value value) const {
  auto op = value ? value.getDefiningOp<AtenOp>() : nullptr;
  AtenOp root = match.root;
  return op && op.getNumResults() == 1 && !op.getNoGrad() == !root.getNoGrad()
             ? op
             : nullptr;
}

/// Steps back over copies that keep each row a row.
Value Matcher::skip(Value value, bool casts) const {
  Value best = value;
  Shape shape = value ? getShape(value) : Shape();
  while (Value source = getCopied(getOp(value), casts)) {
    Shape other = getShape(source);
    if (shape.empty() || other.empty()
            ? isNamed(getOp(value), {"contiguous", "clone", "alias", "dropout"})
            : other.back().matches(shape.back()))
      best = source;
    else if (shape.empty())
      break;
    value = source;
  }
  return best;
}

/// Whether a pointwise op leaves this operand unstretched.
static bool spans(AtenOp op, Value operand) {
  Shape result = squeeze(getShape(op.getResult(0)));
  auto agree = [](const Extent &left, const Extent &right) {
    return left.matches(right) || (!left.isMany() && !right.isMany());
  };
  return !isRanked(operand) || !isRanked(op.getResult(0)) ||
         llvm::equal(squeeze(getShape(operand)), result, agree);
}

/// The two operands of a plain sum or product, in both orders.
static SmallVector<std::pair<Value, Value>, 2> getOrders(AtenOp op,
                                                         StringRef name) {
  if (!isNamed(op, {name}) || op.getInputs().size() != 2 ||
      op.getNumber("alpha").value_or(1) != 1)
    return {};
  Value left = op.getInputs()[0];
  Value right = op.getInputs()[1];
  return {{left, right}, {right, left}};
}

/// Whether more than one op computes with the value.
static bool isShared(Value value) {
  return llvm::count_if(value.getUsers(), [](Operation *user) {
           auto op = dyn_cast<AtenOp>(user);
           if (!op)
             return !isa<UpdateOp>(user) && !isAnnotation(user);
           return !op.getPart() && !op->use_empty() &&
                  !getRule(op).shapeOnly.has(0);
         }) > 1;
}

bool Matcher::matchEnergy(Value value, int depth) {
  constexpr int deepest = 16;
  AtenOp op = getOp(value);
  // The energy is the first value that something else needs too.
  if (!op || depth > deepest || (depth && isShared(value)))
    return false;
  if (Value source = getCopied(op, /*casts=*/true))
    return matchEnergy(source, depth + 1);
  if (std::optional<Affine> head = readAffine(op)) {
    match.product = op;
    match.head = *head;
    match.lookup.reset();
    return head->outputs == 1;
  }
  for (auto [energy, term] : getOrders(op, "add")) {
    if (!spans(op, energy))
      continue;
    std::optional<Lookup> lookup =
        readLookup(getOp(skipCopies(term, /*casts=*/true)));
    Value bias = readVector(term, 1);
    if (lookup && spans(op, term) && matchEnergy(energy, depth + 1) &&
        !match.lookup) {
      match.lookup = lookup;
      return true;
    }
    if (bias && matchEnergy(energy, depth + 1) && !match.head.bias) {
      match.head.bias = bias;
      return true;
    }
  }
  return !op.getParts().empty() && matchEnergy(op.getParts()[0], depth + 1);
}

std::optional<Affine> Matcher::matchAffine(Value value, bool mayAddBias) const {
  AtenOp op = getRowOp(value);
  if (!op)
    return std::nullopt;
  // `einsum` leaves its product in another shape.
  AtenOp source = op;
  while (AtenOp earlier = getOp(getCopied(source, /*casts=*/false)))
    source = earlier;
  if (std::optional<Affine> affine = readAffine(source))
    return affine;
  for (auto [product, term] : getOrders(op, "add")) {
    std::optional<Affine> affine =
        mayAddBias ? matchAffine(product, false) : std::nullopt;
    if (!affine || affine->bias || !spans(op, product))
      continue;
    affine->bias = readVector(term, affine->outputs);
    if (affine->bias)
      return affine;
  }
  if (op.getParts().empty())
    return std::nullopt;
  return matchAffine(op.getParts()[0], mayAddBias);
}

/// The z of silu(z), z * sigmoid(z) or z / (1 + exp(-z)).
Value Matcher::matchSilu(AtenOp op) const {
  auto argumentOf = [&](Value value, StringRef name) {
    AtenOp unary = getRowOp(value);
    return isNamed(unary, {name}) && unary.getInputs().size() == 1
               ? skip(unary.getArgument(0))
               : Value();
  };
  if (isNamed(op, {"silu"}))
    return op.getArgument(0);
  for (auto [z, gate] : getOrders(op, "mul"))
    if (argumentOf(gate, "sigmoid") == skip(z) && spans(op, z))
      return z;
  if (!isNamed(op, {"div"}) || op.getInputs().size() != 2 ||
      !op.getString("rounding_mode").empty())
    return {};
  Value z = op.getArgument(0);
  AtenOp sum = getRowOp(op.getArgument(1));
  Value negated = argumentOf(argumentOf(op.getArgument(1), "add"), "exp");
  return argumentOf(negated, "neg") == skip(z) && spans(op, z) &&
                 sum.getNumber("other") == 1.0 &&
                 sum.getNumber("alpha").value_or(1) == 1
             ? z
             : Value();
}

std::optional<Layer> Matcher::matchActivation(Value value) const {
  AtenOp op = getRowOp(value);
  bool isTanh = isNamed(op, {"tanh"});
  Value argument = isTanh ? op.getArgument(0) : matchSilu(op);
  std::optional<Affine> affine = matchAffine(argument);
  if (!affine)
    return std::nullopt;
  // A product with a vector has lost the axis that a layer's width needs.
  Shape shape = getShape(value);
  if (isRanked(value) &&
      (shape.empty() ||
       (shape.back().isFixed() && shape.back().size != affine->outputs)))
    return std::nullopt;
  return Layer{*affine, isTanh ? "tanh" : "silu"};
}

static bool setIdt(Layer &layer, Value factor) {
  layer.idt = readVector(factor, layer.affine.outputs);
  return static_cast<bool>(layer.idt);
}

std::optional<Layer> Matcher::matchScaled(Value value) const {
  if (std::optional<Layer> layer = matchActivation(value))
    return layer;
  AtenOp op = getRowOp(value);
  for (auto [activation, factor] : getOrders(op, "mul")) {
    std::optional<Layer> layer = matchActivation(activation);
    if (layer && spans(op, activation) && setIdt(*layer, factor))
      return layer;
  }
  if (!isNamed(op, {"mul"}) || !op.getNumber("other"))
    return std::nullopt;
  std::optional<Layer> layer = matchActivation(op.getArgument(0));
  if (layer)
    layer->scale = op.getNumber("other");
  return layer;
}

std::optional<Layer> Matcher::matchLayer(Value value) const {
  AtenOp op = getRowOp(value);
  auto isResidual = [&](std::optional<Layer> &layer, Value skipped) {
    return layer && spans(op, skipped) &&
           (layer->residual = skip(skipped) == skip(layer->affine.input) &&
                              layer->affine.inputs == layer->affine.outputs);
  };
  for (auto [skipped, term] : getOrders(op, "add")) {
    std::optional<Layer> layer = matchScaled(term);
    if (isResidual(layer, skipped))
      return layer;
  }
  if (isNamed(op, {"add"}) && op.getInputs().size() == 2) {
    std::optional<Layer> layer = matchActivation(op.getArgument(1));
    if (isResidual(layer, op.getArgument(0))) {
      layer->scale = op.getNumber("alpha");
      return layer;
    }
  }
  if (isNamed(op, {"addcmul"}) && op.getInputs().size() == 3 &&
      op.getNumber("value").value_or(1) == 1) {
    for (int side : {1, 2}) {
      std::optional<Layer> layer = matchActivation(op.getArgument(side));
      if (isResidual(layer, op.getArgument(0)) &&
          setIdt(*layer, op.getArgument(3 - side)))
        return layer;
    }
  }
  return matchScaled(value);
}

/// Extends `path` back to a product, if one comes soon.
bool Matcher::findProduct(Value value, SmallVector<AtenOp> &path) const {
  constexpr size_t farthest = 6;
  auto op = skip(value).getDefiningOp<AtenOp>();
  if (!op || op.getNumResults() == 0 || path.size() == farthest)
    return false;
  path.push_back(op);
  if (readAffine(op) || isNamed(op, {"linear", "addmm", "mm", "matmul"}))
    return true;
  // A residual connection leads to an earlier layer, so the latest comes first.
  SmallVector<Value, 3> inputs;
  for (Value input : op.getInputs().take_front(3))
    if (Operation *source = input.getDefiningOp();
        source && source->getBlock() == op->getBlock())
      inputs.push_back(input);
  llvm::sort(inputs, [](Value left, Value right) {
    return right.getDefiningOp()->isBeforeInBlock(left.getDefiningOp());
  });
  if (llvm::any_of(inputs,
                   [&](Value input) { return findProduct(input, path); }))
    return true;
  path.pop_back();
  return false;
}

Obstacle Matcher::findObstacle(Value value) const {
  SmallVector<AtenOp> path;
  if (!findProduct(value, path))
    return {};
  bool activated = false;
  for (AtenOp op : path) {
    if (!op.getNoGrad() != !AtenOp(match.root).getNoGrad())
      return {op, "does not run in the energy's grad mode"};
    if (isNamed(op, {"tanh", "silu"}))
      activated = true;
    else if (op != path.back() && !isNamed(op, {"add", "mul", "addcmul"}))
      return {op, "is no part of a layer"};
  }
  if (!readAffine(path.back()))
    return {path.back(), "is not h W + b with one matrix and one vector"};
  if (!activated)
    return {path.back(), "is followed by neither tanh nor SiLU"};
  return {path.front(), "does not complete a layer of the form "
                        "act(h W + b) * idt + h, in one precision"};
}

std::optional<Match> Matcher::run() {
  if (match.root.getNumResults() != 1 ||
      !matchEnergy(match.root.getResult(0), 0))
    return std::nullopt;
  // Whatever precision the head has, ours computes in float64.
  Value hidden = skip(match.head.input, /*casts=*/true);
  int64_t width = match.head.inputs;
  while (std::optional<Layer> layer = matchLayer(hidden)) {
    Type body = getPrecision(layer->affine.weight);
    if (Type rows = getElementTypeOrSelf(layer->affine.input);
        !isa<UnknownType>(rows))
      body = getPrecision(layer->affine.input);
    Type result = getElementTypeOrSelf(hidden);
    if (!body || (match.body && body != match.body) ||
        (result != body && !isa<UnknownType>(result)) ||
        layer->affine.outputs != width)
      break;
    match.body = body;
    match.layers.insert(match.layers.begin(), *layer);
    width = layer->affine.inputs;
    hidden = skip(layer->affine.input);
  }
  match.input = hidden;
  match.obstacle = findObstacle(hidden);
  return match;
}

std::optional<Match> matchFitting(AtenOp root) { return Matcher(root).run(); }

} // namespace sb::fitting
