#include "sb/Dialect/ShapeInference.h"

#include "ShapeRules.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace sb;

static Type elementOf(AtenOp op, unsigned slot) {
  Value input = op.getArgument(slot);
  return input && isa<TensorType>(input.getType())
             ? getElementTypeOrSelf(input)
             : UnknownType::get(op.getContext());
}

/// A wrong claim of integers would be taken for a cut, so the result is only
/// integral where nothing could have promoted it.
static Type promote(AtenOp op, const OpRule &rule) {
  Type unknown = UnknownType::get(op.getContext());
  Type widest;
  bool inDoubt = false;
  auto rank = [](Type type) {
    return std::pair(isa<FloatType>(type), type.getIntOrFloatBitWidth());
  };
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    if (rule.shapeOnly.has(op.getSlot(index)) && index > 0)
      continue;
    Type element = getElementTypeOrSelf(input);
    if (isa<ComplexType>(element))
      return unknown;
    if (!element.isIntOrFloat())
      inDoubt = true;
    else if (!widest || rank(widest) < rank(element))
      widest = element;
  }
  if (!widest || isa<FloatType>(widest))
    return widest ? widest : unknown;
  for (StringRef keyword : {"other", "self"})
    inDoubt |= op.getKeywords().contains(keyword) && !op.getInteger(keyword);
  bool staysWhole =
      rule.family == Family::Move || rule.cut == Cut::Comparison ||
      llvm::is_contained({Math::Add, Math::Subtract, Math::ReverseSubtract,
                          Math::Multiply, Math::Negate, Math::Abs},
                         rule.math);
  bool leavesBooleans = widest.isInteger(1) && rule.family != Family::Move &&
                        rule.cut != Cut::Comparison;
  return staysWhole && !inDoubt && !leavesBooleans ? widest : unknown;
}

static Type inferElement(AtenOp op, const OpRule &rule, unsigned result) {
  Builder builder(op.getContext());
  if (isInPlace(op.getCallee()) && result == 0)
    return elementOf(op, 0);
  if (rule.cut == Cut::Indices && rule.cutResults.has(result) &&
      rule.dtype != DtypeRule::Unknown)
    return builder.getI64Type();
  if (op.getKeywords().contains("dtype"))
    return getElementType(op.getContext(), op.getString("dtype"));
  if (op.getCallee().starts_with("arange") && op.getInputs().empty() &&
      llvm::all_of(op.getKeywords(), [&](NamedAttribute keyword) {
        return llvm::all_of(getSizes(op, keyword.getName().getValue()),
                            std::mem_fn(&Size::isKnown));
      }))
    return builder.getI64Type();
  if (rule.perElement && result < op.getInputs().size() &&
      isa<TensorType>(op.getInputs()[result].getType()))
    return getElementTypeOrSelf(op.getInputs()[result]);
  switch (rule.dtype) {
  case DtypeRule::Promoted:
    return promote(op, rule);
  case DtypeRule::First:
    return elementOf(op, 0);
  case DtypeRule::Second:
    return elementOf(op, op.getArgument(1) ? 1 : 0);
  case DtypeRule::Boolean:
    return builder.getI1Type();
  case DtypeRule::Unknown:
    break;
  }
  return UnknownType::get(op.getContext());
}

static void refine(Value value, std::optional<Sizes> sizes, Type element) {
  auto type = dyn_cast<TensorType>(value.getType());
  if (!type)
    return;
  if (!isa<UnknownType>(type.getElementType()))
    element = type.getElementType();
  std::optional<Sizes> stated = getSizes(value);
  bool gains = !stated;
  if (stated && sizes && stated->size() == sizes->size()) {
    for (auto [size, own] : llvm::zip(*sizes, *stated)) {
      gains |= !own.isKnown() && size.isKnown();
      size = own.isKnown() ? own : size;
    }
  }
  value.setType(gains ? getTensorType(sizes, element)
                      : type.cloneWith(std::nullopt, element));
}

static SmallVector<shapes::Result, 1> inferShapes(AtenOp op,
                                                  const OpRule &rule) {
  SmallVector<shapes::Result, 1> results;
  if (isInPlace(op.getCallee()) && !rule.view)
    results.push_back(getSizes(op.getArgument(0)));
  else if (rule.shape && !hasUnknownAxes(op))
    rule.shape(op, results);
  return results;
}

std::optional<unsigned> sb::inferListLength(AtenOp op) {
  size_t length = inferShapes(op, getRule(op)).size();
  return length ? std::optional<unsigned>(length) : std::nullopt;
}

void sb::inferTypes(AtenOp op) {
  std::optional<OpRule> rule = lookupRule(op.getCallee());
  if (!rule || !op.getParts().empty())
    return;
  SmallVector<shapes::Result, 1> results = inferShapes(op, *rule);
  results.resize(op.getNumResults());
  for (auto [number, result] : llvm::enumerate(op.getResults()))
    refine(result, results[number], inferElement(op, *rule, number));
}

static void refineLike(Value value, Value source) {
  if (isa<TensorType>(source.getType()))
    refine(value, getSizes(source), getElementTypeOrSelf(source));
}

void sb::inferTypes(ProgramOp program) {
  if (program.getRecorded() || program.getResolved())
    return;
  program.walk([](Operation *op) {
    if (auto aten = dyn_cast<AtenOp>(op)) {
      inferTypes(aten);
      // The syntax gives a composite and its parts one type.
      for (auto [part, result] : llvm::zip(aten.getParts(), op->getResults()))
        result.setType(part.getType());
    } else if (auto grad = dyn_cast<GradOp>(op)) {
      for (auto [wrt, result] : llvm::zip(grad.getWrt(), op->getResults()))
        refineLike(result, wrt);
    } else if (auto freeze = dyn_cast<FreezeOp>(op)) {
      freeze.getResult().setType(freeze.getInput().getType());
    } else if (auto branch = dyn_cast<IfOp>(op)) {
      for (auto [result, left, right] : llvm::zip(
               op->getResults(),
               branch.getThenRegion().front().getTerminator()->getOperands(),
               branch.getElseRegion().front().getTerminator()->getOperands()))
        if (isa<UnrankedTensorType>(result.getType()) &&
            isa<TensorType>(left.getType()) && isa<TensorType>(right.getType()))
          result.setType(joinTypes(left, right));
    }
  });
}
