// --sb-raise-fitting: replaces each network, and each derivative of it that a
// capture holds op by op, by one op.

#include "MatchFitting.h"

#include "sb/Dialect/ResolveMutation.h"
#include "sb/Dialect/Semantics.h"
#include "sb/Passes/Lowering.h"

#include "llvm/ADT/SetVector.h"

namespace sb {
#define GEN_PASS_DEF_RAISEFITTING
#include "sb/Passes/Lowering.h.inc"
} // namespace sb

using namespace mlir;
using namespace sb;
using namespace sb::fitting;

using OpSet = llvm::SetVector<Operation *>;

Value sb::skipCopiesAndCasts(Value value) {
  return skipCopies(value, /*casts=*/true);
}

static FittingOp createFitting(Match &match) {
  OpBuilder builder(match.root);
  MLIRContext *context = builder.getContext();
  Location location = match.product.getLoc();
  SmallVector<Attribute> layers;
  SmallVector<Value> parameters;
  for (Layer &layer : match.layers) {
    if (layer.scale) {
      OperationState state(location, AtenOp::getOperationName());
      state.addTypes(RankedTensorType::get({}, match.body));
      auto constant = cast<AtenOp>(builder.create(state));
      constant.setCallee("scalar_tensor");
      constant.setPositions({});
      constant.setKeywordsAttr(builder.getDictionaryAttr(
          builder.getNamedAttr("s", builder.getF64FloatAttr(*layer.scale))));
      layer.idt = constant.getResult(0);
    }
    const Affine &affine = layer.affine;
    layers.push_back(LayerAttr::get(
        context, layer.activation, affine.inputs, affine.outputs,
        affine.transposed, !!affine.bias, !!layer.idt, layer.residual));
    for (Value parameter : {affine.weight, affine.bias, layer.idt})
      if (parameter)
        parameters.push_back(parameter);
  }
  SmallVector<Value> head = {match.head.weight};
  if (match.head.bias)
    head.push_back(match.head.bias);
  Lookup lookup = match.lookup.value_or(Lookup());
  return FittingOp::create(
      builder, location, match.root.getType(0), TypeAttr::get(match.body),
      builder.getArrayAttr(layers), match.input, parameters, head, lookup.table,
      lookup.types, match.root.getNoGradAttr());
}

/// Adds the ops that compute `value` from the network's operands.
static void collect(Value value, FittingOp network, OpSet &ops) {
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    auto op = next.getDefiningOp<AtenOp>();
    if (op && !llvm::is_contained(network->getOperands(), next) &&
        ops.insert(op))
      llvm::append_range(pending, op->getOperands());
  }
}

namespace {
/// Follows the recorded ops of one `autograd.grad` through a network.
class GradientRaiser {
public:
  GradientRaiser(FittingOp network, const OpSet &forward)
      : network(network), forward(forward) {}

  /// `start` multiplies `seed` by the head's weight. Adds what it replaces.
  void raise(AtenOp start, Value seed, OpSet &replaced);

private:
  bool isLocal(Value value);
  bool readsWeight(AtenOp op);

  FittingOp network;
  const OpSet &forward;
  DenseMap<Value, bool> local;
};
} // namespace

/// Whether the backward pass computed the value from the forward pass alone.
bool GradientRaiser::isLocal(Value value) {
  auto op = value.getDefiningOp<AtenOp>();
  if (forward.contains(op) || llvm::is_contained(network->getOperands(), value))
    return true;
  if (auto known = local.find(value); known != local.end())
    return known->second;
  bool result = op && op.getPart() && getRule(op).cut == Cut::None &&
                llvm::all_of(op->getOperands(),
                             [&](Value input) { return isLocal(input); });
  return local[value] = result;
}

bool GradientRaiser::readsWeight(AtenOp op) {
  std::optional<Affine> affine = readAffine(op);
  return affine && llvm::is_contained(network.getParameters(), affine->weight);
}

void GradientRaiser::raise(AtenOp start, Value seed, OpSet &replaced) {
  OpSet inside;
  inside.insert(start);
  auto isInside = [&](Value value) {
    return inside.contains(value.getDefiningOp());
  };
  size_t products = network.getLayers().size();
  bool awaitsSum = cast<LayerAttr>(network.getLayers()[0]).getResidual();
  for (Operation *next = start->getNextNode(); products || awaitsSum;
       next = next->getNextNode()) {
    auto op = dyn_cast_if_present<AtenOp>(next);
    if (!op || !op.getPart())
      return;
    if (llvm::none_of(op->getOperands(), isInside))
      continue;
    if (op.getNoGrad() || getRule(op).cut != Cut::None ||
        !llvm::all_of(op->getOperands(), [&](Value input) {
          return isInside(input) || isLocal(input);
        }))
      return;
    inside.insert(op);
    if (products)
      products -= readsWeight(op);
    else if (isNamed(op, {"add"}))
      awaitsSum = false;
  }
  // A gradient that leaves half-way is that of something else.
  Operation *last = inside.back();
  for (Operation *op : inside)
    if (op != last && !llvm::all_of(op->getUsers(), [&](Operation *user) {
          return inside.contains(user) || isAnnotation(user);
        }))
      return;

  OpBuilder builder(last);
  Value slope = last->getResult(0);
  slope.replaceAllUsesWith(FittingGradOp::create(
      builder, last->getLoc(), slope.getType(), network, seed));
  for (size_t index = 0; index < inside.size(); ++index)
    for (Value input : inside[index]->getOperands())
      if (auto op = input.getDefiningOp<AtenOp>(); op && op.getPart())
        if (input != seed)
          inside.insert(op);
  replaced.insert_range(inside);
}

static void raiseGradients(FittingOp network, const OpSet &forward,
                           OpSet &replaced) {
  for (Operation *next = network; next && !isa<StepOp>(next);
       next = next->getNextNode()) {
    auto op = dyn_cast<AtenOp>(next);
    if (!isNamed(op, {"mm", "mul"}) || !op.getPart() || forward.contains(op) ||
        op.getInputs().size() != 2)
      continue;
    if (skipCopies(op.getInputs()[1], /*casts=*/true) == network.getHead()[0])
      GradientRaiser(network, forward).raise(op, op.getInputs()[0], replaced);
  }
}

/// Erases those of the ops that nothing needs any more, with the views and
/// updates that only they kept up to date.
static void eraseUnused(ProgramOp program, OpSet &replaced) {
  for (size_t index = 0; index < replaced.size(); ++index) {
    for (Operation *user : replaced[index]->getUsers()) {
      auto aten = dyn_cast<AtenOp>(user);
      if (isa<UpdateOp>(user) || (aten && getRule(aten).view))
        replaced.insert(user);
    }
  }
  SmallVector<Operation *> ops;
  program.walk([&](Operation *op) {
    if (replaced.contains(op))
      ops.push_back(op);
  });
  for (Operation *op : llvm::reverse(ops)) {
    if (!llvm::all_of(op->getUsers(), isAnnotation))
      continue;
    while (!op->use_empty())
      op->user_begin()->erase();
    op->erase();
  }
}

namespace {
class RaiseFitting : public sb::impl::RaiseFittingBase<RaiseFitting> {
  void runOnOperation() override;
  SmallVector<Match, 1> findNetworks(ProgramOp program);
  void remark(StringRef headline, const Obstacle &obstacle);

  /// Each step of a capture would say the same.
  DenseSet<Location> remarked;
};
} // namespace

void RaiseFitting::remark(StringRef headline, const Obstacle &obstacle) {
  AtenOp op = obstacle.op;
  if (remarked.insert(op.getLoc()).second)
    mlir::emitRemark(op.getLoc())
        << headline << ": `" << op.getSpelling() << "` " << obstacle.why;
}

SmallVector<Match, 1> RaiseFitting::findNetworks(ProgramOp program) {
  SmallVector<AtenOp> ops;
  program.walk([&](AtenOp op) {
    if (!op.getPart())
      ops.push_back(op);
  });
  SmallVector<Match, 1> matches;
  DenseSet<Operation *> heads;
  Obstacle fallback;
  // Backwards, so that a network is first met at its very end.
  for (AtenOp op : llvm::reverse(ops)) {
    if (std::optional<Affine> affine = readAffine(op); affine && !fallback.op)
      fallback = {op, affine->outputs == 1
                          ? "is a head with no layer before it"
                          : formatv("has {0} outputs, and a head has one",
                                    affine->outputs)
                                .str()};
    // A view that nothing reads, such as one kept for backward, is no energy.
    if (op->use_empty() && getCopied(op, /*casts=*/true))
      continue;
    std::optional<Match> match = matchFitting(op);
    if (!match || !heads.insert(match->product).second)
      continue;
    if (match->obstacle.op)
      remark(match->layers.empty()
                 ? "not a fitting network"
                 : "only the later layers are a fitting network",
             match->obstacle);
    if (!match->layers.empty())
      matches.push_back(*match);
  }
  if (matches.empty() && remarked.empty()) {
    if (fallback.op)
      remark("not a fitting network", fallback);
    else
      mlir::emitRemark(program.getLoc(),
                       "not a fitting network: nothing multiplies rows by a "
                       "matrix of known shape");
  }
  return matches;
}

void RaiseFitting::runOnOperation() {
  for (ProgramOp original :
       llvm::make_early_inc_range(getOperation().getOps<ProgramOp>())) {
    bool isRaised =
        original.walk([](FittingOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    if (isRaised)
      continue;
    remarked.clear();
    auto program = cast<ProgramOp>(OpBuilder(original).clone(*original));
    resolveMutation(program);
    SmallVector<Match, 1> matches = findNetworks(program);
    OpSet replaced;
    for (Match &match : matches) {
      FittingOp network = createFitting(match);
      OpSet forward;
      collect(match.root.getResult(0), network, forward);
      match.root->replaceAllUsesWith(network);
      raiseGradients(network, forward, replaced);
      replaced.insert_range(forward);
    }
    eraseUnused(program, replaced);
    (matches.empty() ? program : original).erase();
  }
}
