// Looks rules up, and applies those that depend on an op's arguments.

#include "SemanticsTable.h"

using namespace sb;

static StringRef withoutOverload(StringRef callee) {
  return callee.split('.').first;
}

bool sb::isInPlace(StringRef callee) {
  StringRef name = withoutOverload(callee);
  if (name.ends_with("__"))
    return name.starts_with("__i");
  return name.ends_with("_") && !name.contains("::");
}

std::string sb::getFunctionalName(StringRef callee) {
  std::string name = callee.str();
  if (isInPlace(callee))
    name.erase(
        callee.starts_with("__i") ? 2 : withoutOverload(callee).size() - 1, 1);
  return name;
}

std::optional<OpRule> sb::lookupRule(StringRef callee) {
  const llvm::StringMap<OpRule> &table = getSemanticsTable();
  callee.consume_front("aten::");
  for (StringRef name : {callee, withoutOverload(callee)})
    if (auto row = table.find(name); row != table.end())
      return row->second;
  if (isInPlace(callee))
    return lookupRule(getFunctionalName(callee));

  StringRef name = withoutOverload(callee);
  bool isForeach = name.consume_front("_foreach_");
  if (!isForeach && !name.consume_back("_copy"))
    return std::nullopt;
  std::optional<OpRule> rule = lookupRule(name);
  if (rule)
    rule->view = false;
  if (rule && isForeach) {
    rule->perElement = true;
    rule->family = Family::Other;
    rule->axes = nullptr;
  }
  return rule;
}

OpRule sb::getRule(AtenOp op) {
  OpRule rule = lookupRule(op.getCallee()).value_or(OpRule());
  if (!op.getString("rounding_mode").empty()) {
    rule.zero = Slots::from(0);
    rule.math = Math::Unknown;
  }
  // Running statistics change only in training.
  if (op.getInteger("training") == 0)
    rule.hiddenWrites = {};
  return rule;
}

std::optional<AxisMap> sb::getAxisMap(AtenOp op) {
  OpRule rule = getRule(op);
  if (!rule.axes || op.getInputs().empty() || op.getResults().empty() ||
      llvm::any_of(op.getInputs().getTypes(),
                   llvm::IsaPred<mlir::UnrankedTensorType>) ||
      !llvm::all_of(op.getResults(), isRanked))
    return std::nullopt;

  AxisMap map;
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    bool ignored = rule.shapeOnly.has(op.getSlot(index)) && index > 0;
    map.inputs.emplace_back(ignored ? 0 : getRank(input), AxisMap::noLetter);
  }
  for (Value result : op.getResults())
    map.results.emplace_back(getRank(result), AxisMap::noLetter);
  rule.axes(op, map);
  return map;
}

Expects sb::getExpectation(AtenOp op, unsigned slot) {
  OpRule rule = getRule(op);
  if (slot == 1 && op.getInteger("log_target").value_or(0))
    return Expects::LogProbabilities;
  return slot == 0 ? rule.first : slot == 1 ? rule.second : Expects::Anything;
}

std::optional<double> sb::getFillValue(AtenOp op) {
  if (getRule(op).math != Math::Constant)
    return std::nullopt;
  if (op.getCallee().contains("zero"))
    return 0;
  if (op.getCallee().contains("ones"))
    return 1;
  for (StringRef keyword : {"fill_value", "value", "s"})
    if (std::optional<double> value = op.getNumber(keyword))
      return value;
  return std::nullopt;
}
