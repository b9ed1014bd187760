// The ops of the sb dialect.
//
// Stored captures depend on this file. Bytecode stores an op's arguments by
// position, so changing them needs a new format version and a migration.

#ifndef SB_DIALECT_OPS_TD
#define SB_DIALECT_OPS_TD

include "sb/Dialect/Dialect.td"
include "mlir/IR/OpAsmInterface.td"

class Sb_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sb_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Declarations
//===----------------------------------------------------------------------===//

def Sb_ProgramOp : Sb_Op<"program",
    [IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "One capture";
  let description = [{
    Holds ops in the order in which they ran. A value stands for a tensor
    object, which views share and in-place ops change, unless the program is
    `resolved`: then it is plain dataflow. `recorded` says that it comes from a
    run, so a training step is expected in it.

    ```mlir
    sb.program version 1 { ... }
    ```
  }];
  let arguments = (ins I64Attr:$version, UnitAttr:$recorded, UnitAttr:$resolved);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `version` custom<Version>($version)
    oilist(`recorded` $recorded | `resolved` $resolved)
    attr-dict-with-keyword $bodyRegion
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Sb_NnModuleOp : Sb_Op<"module"> {
  let summary = "An nn.Module, located where it was built";
  let description = [{
    `path` is its dotted name, which prefixes the names of its parameters and
    children. `attached` is the assignment that made it a child. `called` says
    that its forward ran. `mention` says how code that ran refers to it:
    `"conditional"` (behind a test or an index that can change from call to
    call) or `"configured"` (behind a test on the parent's own attributes). An
    `unregistered` module is held by another in a plain list or dict.

    ```mlir
    sb.module "encoder.0" = "Linear" called
    ```
  }];
  let arguments = (ins StrAttr:$path, StrAttr:$className, UnitAttr:$called,
                       OptionalAttr<LocationAttr>:$attached,
                       UnitAttr:$unregistered,
                       OptionalAttr<StrAttr>:$mention);
  let assemblyFormat = "$path `=` $className (`called` $called^)? attr-dict";
  let hasVerifier = 1;
}

def Sb_ParameterOp : Sb_Op<"parameter"> {
  let summary = "A tensor that is meant to be learned, located where it was built";
  let description = [{
    A `frozen` parameter never requires a gradient. `source` is what it was made
    from, where that involves other parameters; no gradient goes back there.
    `mention` and `unregistered` are as on `sb.module`. A `replaced` parameter
    was taken out of its model. `zeroed` says that it was all zero when training
    began, and where it was made so. For half precision, `magnitude` is its median
    size, to one digit, and `cast` is where it got its dtype.

    ```mlir
    %w = sb.parameter "gate.weight" : tensor<3x8xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$frozen,
                       Optional<AnyTensor>:$source,
                       OptionalAttr<StrAttr>:$mention, UnitAttr:$unregistered,
                       UnitAttr:$replaced, OptionalAttr<LocationAttr>:$zeroed,
                       OptionalAttr<F64Attr>:$magnitude,
                       OptionalAttr<LocationAttr>:$cast);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    $name (`frozen` $frozen^)? (`from` `(` $source^ `:` type($source) `)`)?
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Sb_InputOp : Sb_Op<"input"> {
  let summary = "Any other leaf: data, a buffer, a tensor of unknown origin";
  let description = [{
    ```mlir
    %x = sb.input "positions" requires_grad : tensor<7x3xf32>
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$name, UnitAttr:$requires_grad,
                       Optional<AnyTensor>:$source);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    ($name^)? (`requires_grad` $requires_grad^)?
    (`from` `(` $source^ `:` type($source) `)`)? attr-dict `:` type($result)
  }];
}

def Sb_OptimizerOp : Sb_Op<"optimizer"> {
  let summary = "An optimizer and its parameters, located where it was built";
  let description = [{
    A `manual` one stands for an update loop written by hand, whose ops are in
    the program.

    ```mlir
    %opt = sb.optimizer "Adam"(%w : tensor<3x8xf32>)
    ```
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$manual,
                       Variadic<AnyTensor>:$parameters);
  let results = (outs Sb_OptimizerType:$result);
  let assemblyFormat = [{
    $name `` `(` ($parameters^ `:` type($parameters))? `)` (`manual` $manual^)?
    attr-dict
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Computation
//===----------------------------------------------------------------------===//

def Sb_AtenOp : Sb_Op<"op", [AttrSizedOperandSegments]> {
  let summary = "A call of an ATen or custom operator";
  let description = [{
    The name is ATen's, with an optional overload (`"max.dim"`); other
    namespaces are spelled out (`"c10d::allreduce_"`). Tensors stand at their
    positions in the schema, with `_` for a position that holds none. Other
    arguments go by name, and defaults may be left out.

    ```mlir
    %y = sb.op "layer_norm"(%x, _, %w, normalized_shape = [8])
        : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
    %z = sb.op "cat"([%x, %y], dim = 1) no_grad
        : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
    ```

    These may follow the arguments, in this order:

    - `parts(...)`: a recorded composite's results, as the ops marked `part`
      computed them. Gradients take that route.
    - `part`: the op belongs to the next composite or `sb.grad`.
    - `no_grad`, or `no_grad(location)` with the place that turned gradients off.
    - `in "path"`: the innermost running module, then `eval` if it was in eval mode.

    `call` is the function that the user called, where its name differs.
    `writes` lists the positions written by an op whose name does not say so.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Sb_Value>:$inputs,
                       Variadic<AnyTensor>:$parts,
                       // For each input, its position in the schema and then
                       // its index in the list there, or -1.
                       DenseI32ArrayAttr:$positions,
                       DictionaryAttr:$keywords, UnitAttr:$part,
                       OptionalAttr<LocationAttr>:$no_grad,
                       OptionalAttr<StrAttr>:$module, UnitAttr:$eval,
                       OptionalAttr<StrAttr>:$call,
                       OptionalAttr<DenseI32ArrayAttr>:$writes);
  let results = (outs Variadic<AnyTensor>:$results);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The position in the schema of the input with this index.
    unsigned getSlot(unsigned input) { return getPositions()[2 * input]; }
    /// The input's index within its list of tensors, or -1 outside a list.
    int getElement(unsigned input) { return getPositions()[2 * input + 1]; }
    /// The first input at a position in the schema, or null.
    ::mlir::Value getArgument(unsigned slot);

    /// Keyword arguments. Booleans count as integers, integers as numbers, and
    /// one integer as a list.
    std::optional<int64_t> getInteger(::llvm::StringRef keyword);
    std::optional<double> getNumber(::llvm::StringRef keyword);
    ::llvm::SmallVector<int64_t> getIntegers(::llvm::StringRef keyword);
    ::llvm::StringRef getString(::llvm::StringRef keyword);

    /// The name under which the user knows this op.
    ::llvm::StringRef getSpelling();
  }];
}

def Sb_FreezeOp : Sb_Op<"freeze", [AllTypesMatch<["input", "result"]>]> {
  let summary = "A parameter, read while it did not require a gradient";
  let arguments = (ins AnyTensor:$input);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Sb_EscapeOp : Sb_Op<"escape"> {
  let summary = "A tensor's values leave for Python";
  let description = [{
    ```mlir
    %number = sb.escape "item" %t : tensor<f32>
    ```
  }];
  let arguments = (ins StrAttr:$how, AnyTensor:$input,
                       OptionalAttr<StrAttr>:$module);
  let results = (outs Sb_HostType:$result);
  let assemblyFormat = "$how $input (`in` $module^)? attr-dict `:` type($input)";
}

def Sb_FromHostOp : Sb_Op<"from_host"> {
  let summary = "A new tensor, filled from Python";
  let description = [{
    The sources are the escaped values and tensors known to have gone into it.

    ```mlir
    %t = sb.from_host "torch.tensor"(%number : !sb.host) : tensor<f32>
    ```
  }];
  let arguments = (ins StrAttr:$how, Variadic<Sb_Value>:$sources);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    $how `` `(` ($sources^ `:` type($sources))? `)` attr-dict `:` type($result)
  }];
}

def Sb_FunctionOp : Sb_Op<"function", [AttrSizedOperandSegments]> {
  let summary = "A call of a custom autograd Function";
  let description = [{
    `forward` holds the results as the ops of its forward computed them.
    Gradients skip those ops and go to the inputs, except the ones listed in
    `returns_none`. `returns_at` locates the backward's return statement. A
    `reentrant` Function, such as a checkpoint, runs its forward again during
    backward, so gradients take that route too.

    ```mlir
    %y = sb.function "Swish"(%x, %beta : tensor<4xf32>, tensor<f32>)
        returns_none [1] -> tensor<4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, Variadic<AnyTensor>:$inputs,
                       Variadic<AnyTensor>:$forward, UnitAttr:$reentrant,
                       OptionalAttr<DenseI32ArrayAttr>:$returns_none,
                       OptionalAttr<LocationAttr>:$returns_at,
                       OptionalAttr<LocationAttr>:$no_grad);
  let results = (outs Variadic<AnyTensor>:$results);
  let assemblyFormat = [{
    $name `` `(` ($inputs^ `:` type($inputs))? `)`
    (`forward` `(` $forward^ `:` type($forward) `)`)? (`reentrant` $reentrant^)?
    (`returns_none` $returns_none^)? attr-dict `->` type($results)
  }];
  let hasVerifier = 1;
}

def Sb_UpdateOp : Sb_Op<"update", [AllTypesMatch<["old", "result"]>]> {
  let summary = "A tensor after a write (resolved programs only)";
  let description = [{
    `old`, with `written` in the place that its view `at` covers, or everywhere.
    Autograd does not know of an `untracked` write: gradients go on to `old` and
    never to `written`.
  }];
  let arguments = (ins AnyTensor:$old, AnyTensor:$written,
                       Optional<AnyTensor>:$at, UnitAttr:$untracked);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = [{
    $old `with` `(` $written `:` type($written) `)`
    (`at` `(` $at^ `:` type($at) `)`)? (`untracked` $untracked^)?
    attr-dict `:` type($old)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$old, "::mlir::Value":$written,
                                 "::mlir::Value":$at, "bool":$untracked), [{
    build($_builder, $_state, old.getType(), old, written, at, untracked);
  }]>];
}

//===----------------------------------------------------------------------===//
// Gradients and steps
//===----------------------------------------------------------------------===//

def Sb_BackwardOp : Sb_Op<"backward", [AttrSizedOperandSegments]> {
  let summary = "loss.backward()";
  let description = [{
    `seeds` are explicit gradients of the roots, and `only` is the `inputs=`
    argument. With `hooked`, the program's hooks may have read the gradients on
    the way. In a resolved program the op also takes the gradients `before` it
    of the tensors `of`, and returns them with its own contribution added.

    ```mlir
    sb.backward(%loss : tensor<f32>)
    ```
  }];
  let arguments = (ins Variadic<AnyTensor>:$roots, Variadic<AnyTensor>:$seeds,
                       Variadic<AnyTensor>:$only, Variadic<AnyTensor>:$of,
                       Variadic<AnyTensor>:$before, UnitAttr:$create_graph,
                       UnitAttr:$hooked);
  let results = (outs Variadic<AnyTensor>:$after);
  let assemblyFormat = [{
    `(` $roots `:` type($roots) `)` (`seeds` `(` $seeds^ `:` type($seeds) `)`)?
    (`only` `(` $only^ `:` type($only) `)`)? (`create_graph` $create_graph^)?
    (`of` `(` $of^ `:` type($of) `)` `before` `(` $before `:` type($before) `)`
     `->` type($after))? attr-dict
  }];
  let hasVerifier = 1;
}

def Sb_GradOp : Sb_Op<"grad", [AttrSizedOperandSegments]> {
  let summary = "torch.autograd.grad";
  let description = [{
    Gives one gradient for each tensor in `wrt`. `parts` holds them as the
    recorded backward ops computed them, which is where second derivatives flow.

    ```mlir
    %slope = sb.grad(%energy : tensor<f32>) wrt(%x : tensor<7x3xf32>) create_graph
        -> tensor<7x3xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyTensor>:$roots, Variadic<AnyTensor>:$wrt,
                       Variadic<AnyTensor>:$seeds, Variadic<AnyTensor>:$parts,
                       UnitAttr:$create_graph);
  let results = (outs Variadic<AnyTensor>:$results);
  let assemblyFormat = [{
    `(` $roots `:` type($roots) `)` `wrt` `(` $wrt `:` type($wrt) `)`
    (`seeds` `(` $seeds^ `:` type($seeds) `)`)? (`create_graph` $create_graph^)?
    (`parts` `(` $parts^ `:` type($parts) `)`)? attr-dict `->` type($results)
  }];
  let hasVerifier = 1;
}

def Sb_ReadGradOp : Sb_Op<"read_grad"> {
  let summary = "tensor.grad";
  let description = [{
    In a resolved program, the gradient from before the capture began.
  }];
  let arguments = (ins AnyTensor:$of);
  let results = (outs AnyTensor:$result);
  let assemblyFormat = "$of attr-dict `:` type($of) `->` type($result)";
}

def Sb_SetGradOp : Sb_Op<"set_grad"> {
  let summary = "tensor.grad = gradient";
  let arguments = (ins AnyTensor:$of, AnyTensor:$gradient);
  let assemblyFormat = "$of `,` $gradient attr-dict `:` type($of) `,` type($gradient)";
}

def Sb_ClearGradOp : Sb_Op<"clear_grad", [AttrSizedOperandSegments]> {
  let summary = "zero_grad(), or tensor.grad = None";
  let description = [{
    In a resolved program the op takes the gradients that it throws away and
    returns empty ones.

    ```mlir
    sb.clear_grad(%w : tensor<3x8xf32>)
    ```
  }];
  let arguments = (ins Variadic<AnyTensor>:$of, Variadic<AnyTensor>:$before);
  let results = (outs Variadic<AnyTensor>:$after);
  let assemblyFormat = [{
    `(` $of `:` type($of) `)`
    (`before` `(` $before^ `:` type($before) `)` `->` type($after))? attr-dict
  }];
  let hasVerifier = 1;
}

def Sb_ClipGradOp : Sb_Op<"clip_grad"> {
  let summary = "clip_grad_norm_ or clip_grad_value_";
  let description = [{
    Marks the call, which has ops of its own only if there was a gradient to clip.
  }];
  let arguments = (ins Variadic<AnyTensor>:$of);
  let assemblyFormat = "`(` ($of^ `:` type($of))? `)` attr-dict";
}

def Sb_SetModeOp : Sb_Op<"set_mode"> {
  let summary = "module.train() or module.eval()";
  let description = [{
    ```mlir
    sb.set_mode "backbone" eval
    ```
  }];
  let arguments = (ins StrAttr:$path, UnitAttr:$eval);
  let assemblyFormat = "$path (`eval` $eval^)? attr-dict";
}

def Sb_StepOp : Sb_Op<"step"> {
  let summary = "optimizer.step()";
  let description = [{
    With `closure`, the optimizer ran the backward passes itself and read the
    gradients after each. `rate` is the largest learning rate. A `normalized`
    update, such as Adam's, is about that large whatever the gradient. In a resolved program the op takes the gradient of
    each of the optimizer's parameters.

    ```mlir
    sb.step %opt
    ```
  }];
  let arguments = (ins Sb_OptimizerType:$optimizer,
                       Variadic<AnyTensor>:$gradients, UnitAttr:$closure,
                       OptionalAttr<F64Attr>:$rate, UnitAttr:$normalized);
  let assemblyFormat = [{
    $optimizer (`closure` $closure^)?
    (`gradients` `(` $gradients^ `:` type($gradients) `)`)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    OptimizerOp getOptimizerOp() {
      return getOptimizer().getDefiningOp<OptimizerOp>();
    }
  }];
}

def Sb_OutputOp : Sb_Op<"output"> {
  let summary = "What a graph without a backward returns";
  let description = [{
    Its floating-point operands stand in for the loss.
  }];
  let arguments = (ins Variadic<AnyTensor>:$values);
  let assemblyFormat = "`(` $values `:` type($values) `)` attr-dict";
}

//===----------------------------------------------------------------------===//
// Facts derived from data and source
//===----------------------------------------------------------------------===//

def Sb_NextTokenOp : Sb_Op<"next_token"> {
  let summary = "A loss's target is an input, shifted by one along an axis";
  let description = [{
    Position i of `prediction` is scored against position i + 1 of `input`, for
    each i below `length` that is not `ignored` in the first sample.

    ```mlir
    sb.next_token %logits from %tokens axis 1 length 8
        : tensor<4x8x50xf32>, tensor<4x8xi64>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$prediction, AnyRankedTensor:$input,
                       I32Attr:$axis, I32Attr:$length,
                       OptionalAttr<DenseI32ArrayAttr>:$ignored);
  let assemblyFormat = [{
    $prediction `from` $input `axis` $axis `length` $length
    (`ignored` $ignored^)? attr-dict `:` type($prediction) `,` type($input)
  }];
  let hasVerifier = 1;
}

def Sb_ScheduleOp : Sb_Op<"schedule"> {
  let summary = "Source lines that are meant to behave differently later";
  let description = [{
    The lines of its location run behind a threshold, such as `if epoch < 2`. With
    `awaited`, they assign a variable that is computed with only in a branch that
    has not run.
  }];
  let arguments = (ins UnitAttr:$awaited);
  let assemblyFormat = "(`awaited` $awaited^)? attr-dict";
}

def Sb_NameOp : Sb_Op<"name"> {
  let summary = "What the source calls a value, so that a loss term can be named";
  let description = [{
    The text is a variable or a key, or else the `expression` that computes the
    value. A `handle` is a number by which the frontend can compute it again.

    ```mlir
    sb.name "force_loss" %term : tensor<f32>
    ```
  }];
  let arguments = (ins StrAttr:$text, AnyTensor:$of, UnitAttr:$expression,
                       OptionalAttr<I64Attr>:$handle);
  let assemblyFormat = [{
    $text $of (`expression` $expression^)? attr-dict `:` type($of)
  }];
}

def Sb_PatternOp : Sb_Op<"pattern"> {
  let summary = "Where a mask or a matrix of weights lets anything through";
  let description = [{
    For each row of the last two axes, in the first sample: the first column that
    is open, and the one after the last. One row stands for all. A recorder gives
    the pattern of attention masks, and of softmax results, square matrix
    operands and 1-D convolution kernels that have zeros.

    ```mlir
    sb.pattern %causal begin [0, 0, 0] end [1, 2, 3] : tensor<3x3xi1>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$of, DenseI32ArrayAttr:$begin,
                       DenseI32ArrayAttr:$end);
  let assemblyFormat = "$of `begin` $begin `end` $end attr-dict `:` type($of)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

def Sb_YieldOp : Sb_Op<"yield", [Terminator, ParentOneOf<["IfOp", "LoopOp"]>]> {
  let summary = "Ends a branch or one turn of a loop";
  let arguments = (ins Variadic<Sb_Value>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, ::mlir::ValueRange()); }]>];
  let hasVerifier = 1;
}

def Sb_IfOp : Sb_Op<"if", [NoRegionArguments,
                           SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "A branch, of which either arm may run";
  let description = [{
    ```mlir
    %y = sb.if %flag : !sb.host -> tensor<4xf32> {
      sb.yield %a : tensor<4xf32>
    } else {
      sb.yield %b : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Optional<Sb_Value>:$condition);
  let results = (outs Variadic<Sb_Value>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    ($condition^ `:` type($condition))? (`->` type($results)^)?
    $thenRegion `else` $elseRegion attr-dict
  }];
}

def Sb_LoopOp : Sb_Op<"loop", [SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "A loop that runs any number of times";
  let description = [{
    ```mlir
    %last = sb.loop(%first : tensor<4xf32>) -> tensor<4xf32> {
    ^turn(%h: tensor<4xf32>):
      sb.yield %h : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Sb_Value>:$initial);
  let results = (outs Variadic<Sb_Value>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    (`(` $initial^ `:` type($initial) `)` `->` type($results))? $bodyRegion attr-dict
  }];
  let hasVerifier = 1;
}

include "sb/Dialect/FittingOps.td"

#endif
