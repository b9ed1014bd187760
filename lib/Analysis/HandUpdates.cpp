#include "sb/Analysis/HandUpdates.h"

using namespace sb;

/// The parameter that the value is a copy of, or null.
static ParameterOp findOriginal(Value value, ParameterOp copy,
                                const GradientFlow &flow) {
  while (value &&
         (!flow.getParameter(value) || flow.getParameter(value) == copy)) {
    Operation *op = value.getDefiningOp();
    auto aten = dyn_cast_if_present<AtenOp>(op);
    if (auto update = dyn_cast_if_present<UpdateOp>(op))
      value = update.getWritten();
    else if (aten && getRule(aten).family == Family::Move &&
             !aten.getInputs().empty())
      value = aten.getInputs().back();
    else
      return nullptr;
  }
  return value ? flow.getParameter(value) : nullptr;
}

/// Whether a write brings in more than the parameter and its own gradient.
static bool readsOthers(UpdateOp update, ParameterOp parameter, Facts &facts) {
  const GradientFlow &flow = facts.get<GradientFlow>();
  bool others = false;
  facts.get<Dependence>().getAncestors(
      update.getWritten(), [&](const Edge &edge) {
        ParameterOp source = flow.getParameter(edge.source);
        if (others || source == parameter ||
            isa_and_present<BackwardOp, GradOp, ReadGradOp>(
                edge.source.getDefiningOp()))
          return false;
        others = source || flow.feedsLoss(edge.source);
        return !others;
      });
  return others;
}

HandUpdates::HandUpdates(Facts &facts) {
  const GradientFlow &flow = facts.get<GradientFlow>();
  for (Operation *op : facts.getOps()) {
    if (auto parameter = dyn_cast<ParameterOp>(op)) {
      if (auto original = findOriginal(parameter.getSource(), parameter, flow))
        originals[op] = original;
    } else if (auto setGrad = dyn_cast<SetGradOp>(op)) {
      gradientSet.insert(flow.getParameter(setGrad.getOf()));
    } else if (auto update = dyn_cast<UpdateOp>(op)) {
      ParameterOp parameter = flow.getParameter(update);
      if (!parameter || fed.contains(parameter))
        continue;
      if (auto original = findOriginal(update.getWritten(), parameter, flow))
        originals[parameter] = original;
      bool inTraining =
          facts.getStep(op) > 0 ||
          (flow.getFirstBackward() &&
           facts.getPosition(op) > facts.getPosition(flow.getFirstBackward()));
      if (inTraining && readsOthers(update, parameter, facts))
        fed.insert(parameter);
    }
  }
}
