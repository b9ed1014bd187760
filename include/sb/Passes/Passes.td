// The passes. Each check's text is the page for its kind in docs/kinds.

#ifndef SB_PASSES_PASSES_TD
#define SB_PASSES_PASSES_TD

include "mlir/Pass/PassBase.td"

class Sb_Pass<string name> : Pass<name, "::mlir::ModuleOp">;

class Sb_Check<string name> : Sb_Pass<name> {
  let options = [
    Option<"failOn", "fail-on", "::sb::FailOn", "::sb::FailOn::Never",
           "Fail the pipeline on a finding of this level or worse",
           "::sb::getFailOnValues()">,
    Option<"notes", "notes", "bool", "false",
           "Also report what is true but harmless">
  ];
}

//===----------------------------------------------------------------------===//
// Checks
//===----------------------------------------------------------------------===//

def SbCheck : Sb_Check<"sb-check"> {
  let summary = "Run every check";
}

def DetectDeadParams : Sb_Check<"detect-dead-params"> {
  let summary = "dead-param: a parameter in an optimizer never gets a gradient";
}

def DetectBroadcasts : Sb_Check<"detect-broadcasts"> {
  let summary = "broadcast: a loss pairs up the wrong elements";
}

def DetectDoubleActivations : Sb_Check<"detect-double-activations"> {
  let summary = "double-activation: probabilities are used as logits";
}

def DetectLossInputs : Sb_Check<"detect-loss-inputs"> {
  let summary = "loss-input: a loss gets the wrong kind of number";
}

def DetectNotInOptimizer : Sb_Check<"detect-not-in-optimizer"> {
  let summary = "not-in-optimizer: a parameter gets gradients, and nothing updates it";
}

def DetectStaleOptimizers : Sb_Check<"detect-stale-optimizers"> {
  let summary = "stale-optimizer: the optimizer updates parameters that the model has replaced";
}

def DetectUnclearedGrads : Sb_Check<"detect-uncleared-grads"> {
  let summary = "grad-not-cleared: a step applies gradients that an earlier step already applied";
}

def DetectDiscardedGrads : Sb_Check<"detect-discarded-grads"> {
  let summary = "grad-discarded: gradients are cleared before anything used them";
}

def DetectIneffectiveClips : Sb_Check<"detect-ineffective-clips"> {
  let summary = "clip-no-effect: gradients are clipped before backward or after the step";
}

def DetectUpdateUnderflow : Sb_Check<"detect-update-underflow"> {
  let summary = "update-underflow: updates to low-precision weights round away";
}

def DetectEvalMode : Sb_Check<"detect-eval-mode"> {
  let summary = "eval-mode: a model with dropout or batch norm trains in eval mode";
}

def DetectDropoutInEval : Sb_Check<"detect-dropout-in-eval"> {
  let summary = "dropout-in-eval: dropout is active while its module is in eval mode";
}

def DetectBatchNormBatch1 : Sb_Check<"detect-batchnorm-batch1"> {
  let summary = "batchnorm-batch1: batch norm trains on one sample";
}

def DetectZeroGrads : Sb_Check<"detect-zero-grads"> {
  let summary = "zero-grad: a parameter's gradient is always zero";
}

def DetectDeadLossTerms : Sb_Check<"detect-dead-loss-terms"> {
  let summary = "dead-loss-term: a term of the loss sends gradient to no parameter";
}

def DetectBatchMixing : Sb_Check<"detect-batch-mixing"> {
  let summary = "batch-mixing: a sample's prediction depends on other samples by accident";
}

def DetectFutureLeaks : Sb_Check<"detect-future-leaks"> {
  let summary = "future-leak: a next-token model can see later positions";
}

def DetectFlowMismatches : Sb_Check<"detect-flow-mismatches"> {
  let summary = "flow-mismatch: a tracer cut a second derivative that the loss needs";
}

def CompareGradFlow : Sb_Pass<"compare-grad-flow"> {
  let summary = "flow-mismatch: gradient flow differs from that of an eager capture";
  let options = [
    Option<"baseline", "baseline", "std::string", "", "The eager capture">,
    Option<"failOn", "fail-on", "::sb::FailOn", "::sb::FailOn::Never",
           "Fail the pipeline on a finding of this level or worse",
           "::sb::getFailOnValues()">
  ];
}

//===----------------------------------------------------------------------===//
// Facts
//===----------------------------------------------------------------------===//

def PrintParamFlow : Sb_Pass<"print-param-flow"> {
  let summary = "Print what gradient each parameter gets, and where it is cut";
}

def PrintGradFlow : Sb_Pass<"print-grad-flow"> {
  let summary = "Print which parameters each term of the loss trains";
  let options = [
    Option<"why", "why", "std::string", "", "Also print this parameter's paths">
  ];
}

def PrintGradientState : Sb_Pass<"print-gradient-state"> {
  let summary = "Print what becomes of each backward pass's gradients";
}

def PrintLookahead : Sb_Pass<"print-lookahead"> {
  let summary = "Print the latest input that each next-token prediction sees";
}

def PrintAxes : Sb_Pass<"print-axes"> {
  let summary = "Print the labels that say which axes are the same";
}

def PrintSymbols : Sb_Pass<"print-symbols"> {
  let summary = "Print each symbolic size, and where one enters as a constant";
}

def PrintValueRanges : Sb_Pass<"print-value-ranges"> {
  let summary = "Print which values are scores or (log-)probabilities";
}

//===----------------------------------------------------------------------===//
// Transforms
//===----------------------------------------------------------------------===//

def StripObservations : Sb_Pass<"strip-observations"> {
  let summary = "Remove the evidence that a run left on the IR";
}

def InferShapes : Sb_Pass<"infer-shapes"> {
  let summary = "Fill in unknown shapes, and name the sizes that vary between steps";
  let description = [{
    With `--dynamic-shapes=false`, symbols give way to the sizes that were seen.
    Every frontend does this itself.
  }];
}

def ResolveMutation : Sb_Pass<"resolve-mutation"> {
  let summary = "Turn views, writes and gradients into plain dataflow";
  let description = [{
    The checks do this on a copy of their own, so it is only needed to see what
    they see.
  }];
}

#endif
