// Every op survives printing, in both syntaxes and as bytecode.
// RUN: sb-opt %s --verify-roundtrip | sb-opt --mlir-print-debuginfo=false | FileCheck %s
// RUN: sb-opt %s -o %t.mlirbc && sb-opt %t.mlirbc --mlir-print-debuginfo=false | FileCheck %s

!v = tensor<4xf32>
!atoms = tensor<?x3xf32, #sb.symbols<"atoms">>

// CHECK: sb.program version 1 recorded {
sb.program version 1 recorded {
  // CHECK: sb.module "net.0" = "Linear" called {mention = "conditional"}
  sb.module "net.0" = "Linear" called {mention = "conditional"}
  // CHECK: %[[W:.*]] = sb.parameter "w" {sb.observed = {gradient_max = 5.000000e-01 : f64}}
  %w = sb.parameter "w" {sb.observed = {gradient_max = 0.5}} : !v
  // CHECK: sb.parameter "copy" frozen from(%[[W]] : tensor<4xf32>)
  %copy = sb.parameter "copy" frozen from(%w : !v) : !v
  // CHECK: sb.input "coord" requires_grad : tensor<?x3xf32, #sb.symbols<"atoms">>
  %x = sb.input "coord" requires_grad : !atoms
  // CHECK: %[[ANY:.*]] = sb.input : tensor<*x!sb.unknown>
  %any = sb.input : tensor<*x!sb.unknown>

  // CHECK: sb.op "layer_norm"(%[[W]], _, %[[W]], eps = 1.000000e-05, normalized_shape = [4]) part no_grad in "net.0" eval
  %a = sb.op "layer_norm"(%w, _, %w, normalized_shape = [4], eps = 1.0e-5) part no_grad in "net.0" eval : (!v, !v) -> !v
  // CHECK: sb.op "index"(%[[W]], [_, %[[ANY]]]) parts(%{{.*}}) no_grad(#loc{{.*}}) {call = "__getitem__"}
  %b = sb.op "index"(%w, [_, %any]) parts(%a) no_grad(loc("t.py":3:1)) {call = "__getitem__"} : (!v, tensor<*x!sb.unknown>) -> !v
  // CHECK: sb.op "fill.Scalar"(%[[W]], on = true, value = 0xFFF0000000000000 : f64, why = "text")
  %c = sb.op "fill.Scalar"(%w, value = 0xFFF0000000000000 : f64, on = true, why = "text") : (!v) -> !v
  // CHECK: sb.freeze %[[W]]
  %frozen = sb.freeze %w : !v
  // CHECK: %[[HOST:.*]] = sb.escape "item" %[[W]] in "net.0"
  %host = sb.escape "item" %w in "net.0" : !v
  // CHECK: sb.from_host "torch.tensor"(%[[HOST]] : !sb.host)
  %back = sb.from_host "torch.tensor"(%host : !sb.host) : !v
  // CHECK: sb.function "Swish"({{.*}}) forward({{.*}}) reentrant returns_none [1] -> tensor<4xf32>
  %f = sb.function "Swish"(%w, %a : !v, !v) forward(%b : !v) reentrant returns_none [1] -> !v
  // CHECK: sb.grad({{.*}}) wrt({{.*}}) create_graph
  %force = sb.grad(%f : !v) wrt(%x : !atoms) create_graph -> !atoms

  // CHECK: sb.if %[[HOST]] : !sb.host -> tensor<4xf32> {
  %either = sb.if %host : !sb.host -> !v {
    sb.yield %a : !v
  } else {
    sb.yield %b : !v
  }
  // CHECK: sb.loop(%[[W]] : tensor<4xf32>) -> tensor<4xf32> {
  %last = sb.loop(%w : !v) -> !v {
  ^turn(%h: !v):
    sb.yield %h : !v
  }

  // CHECK: sb.backward({{.*}}) seeds({{.*}}) only(%[[W]] : tensor<4xf32>) create_graph
  sb.backward(%last : !v) seeds(%a : !v) only(%w : !v) create_graph
  // CHECK: %[[G:.*]] = sb.read_grad %[[W]]
  %g = sb.read_grad %w : !v -> !v
  // CHECK: sb.set_grad %[[W]], %[[G]]
  sb.set_grad %w, %g : !v, !v
  // CHECK: %[[OPT:.*]] = sb.optimizer "loop"(%[[W]] : tensor<4xf32>) manual
  %opt = sb.optimizer "loop"(%w : !v) manual
  // CHECK: sb.step %[[OPT]] closure
  sb.step %opt closure
  // CHECK: sb.clear_grad(%[[W]] : tensor<4xf32>)
  sb.clear_grad(%w : !v)
  // CHECK: sb.clip_grad(%[[W]] : tensor<4xf32>)
  sb.clip_grad(%w : !v)
  // CHECK: sb.set_mode "net.0" eval
  sb.set_mode "net.0" eval
  // CHECK: sb.next_token %{{.*}} from %[[W]] axis 0 length 4 ignored [3]
  sb.next_token %a from %w axis 0 length 4 ignored [3] : !v, !v
  // CHECK: sb.pattern %[[W]] begin [0] end [2]
  sb.pattern %w begin [0] end [2] : !v
  // CHECK: sb.schedule awaited
  sb.schedule awaited
  // CHECK: sb.output(
  sb.output(%either : !v)
}
