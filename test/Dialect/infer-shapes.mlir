// RUN: sb-opt --infer-shapes --mlir-print-debuginfo=false --mlir-print-local-scope %s | FileCheck %s
// RUN: sb-opt --infer-shapes --dynamic-shapes=false %s | FileCheck %s --check-prefix=FIXED
// RUN: env SB_DYNAMIC_SHAPES=false sb-opt --infer-shapes %s | FileCheck %s --check-prefix=FIXED

!any = tensor<*x!sb.unknown>
!x = tensor<?x?x3xf32, #sb.symbols<"frames" = 2, "atoms">>

sb.program version 1 {
  // FIXED: sb.input "x" : tensor<2x?x3xf32, #sb.symbols<"atoms">>
  %x = sb.input "x" : !x
  %w = sb.parameter "w" : tensor<8x3xf32>

  // CHECK: "reshape"{{.*}} -> tensor<?x3xf32, #sb.symbols<"atoms*frames">>
  // FIXED: "reshape"{{.*}} -> tensor<?x3xf32, #sb.symbols<"2*atoms">>
  %flat = sb.op "reshape"(%x, shape = [-1, 3]) : (!x) -> !any
  // CHECK: "linear"{{.*}} -> tensor<?x8xf32, #sb.symbols<"atoms*frames">>
  %h = sb.op "linear"(%flat, %w) : (!any, tensor<8x3xf32>) -> !any
  // CHECK: "view"{{.*}} -> tensor<?x?xf32, #sb.symbols<"frames", "8*atoms">>
  // FIXED: "view"({{.*}} size = [2, -1])
  %back = sb.op "view"(%h, size = ["frames", -1]) : (!any) -> !any
  // CHECK: "max.dim"{{.*}} -> (tensor<?xf32, #sb.symbols<"frames">>, tensor<?xi64, #sb.symbols<"frames">>)
  %top:2 = sb.op "max.dim"(%back, dim = 1) : (!any) -> (!any, !any)

  // A sum of different symbols has no name.
  // CHECK: "cat"{{.*}} -> tensor<?x3xf32>
  %rows = sb.op "cat"([%flat, %w]) : (!any, tensor<8x3xf32>) -> !any
  // Nothing is guessed about an op with no rule, or an axis that a run decides.
  // CHECK: "my::op"{{.*}} -> tensor<*x!sb.unknown>
  %custom = sb.op "my::op"(%h) : (!any) -> !any
  // CHECK: "sum"{{.*}} -> tensor<*xf32>
  %some = sb.op "sum"(%h, dim = ["?"]) : (!any) -> !any
  // A loss is one number, whatever it is given.
  // CHECK: "mse_loss"{{.*}} -> tensor<!sb.unknown>
  %loss = sb.op "mse_loss"(%custom, %custom) : (!any, !any) -> !any
}
