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

//===----------------------------------------------------------------------===//
// Facts
//===----------------------------------------------------------------------===//

def PrintParamFlow : Sb_Pass<"print-param-flow"> {
  let summary = "Print what gradient each parameter gets, and where it is cut";
}

def PrintAxes : Sb_Pass<"print-axes"> {
  let summary = "Print the labels that say which axes are the same";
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

def ResolveMutation : Sb_Pass<"resolve-mutation"> {
  let summary = "Turn views, writes and gradients into plain dataflow";
  let description = [{
    The checks do this on a copy of their own, so it is only needed to see what
    they see.
  }];
}

#endif
