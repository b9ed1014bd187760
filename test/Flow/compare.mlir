// RUN: not sb-opt %s --split-input-file --compare-grad-flow=baseline=%S/Inputs/eager.mlir -o /dev/null 2>&1 | FileCheck %s
// RUN: not sb-opt %S/Inputs/eager.mlir --compare-grad-flow 2>&1 | FileCheck %s --check-prefix=USAGE
// USAGE: give the eager capture

// A detach in place of no_grad is the same cut.
// CHECK:      term  eager  compiled  lost  gained  lost some  gained some
// CHECK-NEXT: fit     2/3       2/3     0       0          0            0
// CHECK-NOT:  error
!t = tensor<4xf32>
sb.program version 1 {
  %a = sb.parameter "a" : !t
  %b = sb.parameter "b" : !t
  %teacher = sb.parameter "teacher" : !t
  %y = sb.op "sin"(%a) : (!t) -> !t
  %guess = sb.op "cos"(%teacher) : (!t) -> !t
  %target = sb.op "detach"(%guess) : (!t) -> !t
  %z = sb.op "mul"(%y, %b) : (!t, !t) -> !t
  %skip = sb.op "mul"(%z, %y) : (!t, !t) -> !t
  %loss = sb.op "mse_loss"(%skip, %target) : (!t, !t) -> tensor<f32>
  sb.name "fit" %loss : tensor<f32>
  sb.output(%loss : tensor<f32>)
}

// -----

// A graph with no source lines takes those of the baseline.
// CHECK:      term
// CHECK-NEXT: fit     2/3       2/3     1       1          1            0
// CHECK:      fit: lost b
// CHECK-NEXT: fit: gained teacher
// CHECK:      model.py:2:1: error: [flow-mismatch] {{.*}} gradients are turned off here, but not when compiled
// CHECK:      parameters: teacher
// CHECK:      model.py:3:1: error: [flow-mismatch] {{.*}} when compiled, `.detach()` cuts the gradient
// CHECK:      parameters: a, b
!t = tensor<4xf32>
#graph = loc("<graph>":0:0)
sb.program version 1 {
  %a = sb.parameter "a" : !t
  %b = sb.parameter "b" : !t
  %teacher = sb.parameter "teacher" : !t
  %y = sb.op "sin"(%a) : (!t) -> !t loc(#graph)
  %target = sb.op "cos"(%teacher) : (!t) -> !t loc(#graph)
  %z = sb.op "mul"(%y, %b) : (!t, !t) -> !t loc(#graph)
  %cut = sb.op "detach"(%z) : (!t) -> !t loc(#graph)
  %skip = sb.op "mul"(%cut, %y) : (!t, !t) -> !t loc(#graph)
  %loss = sb.op "mse_loss"(%skip, %target) : (!t, !t) -> tensor<f32> loc(#graph)
  sb.name "fit" %loss : tensor<f32>
  sb.output(%loss : tensor<f32>)
}

// -----

// CHECK: error: the parameters do not match: only the baseline has b, teacher
sb.program version 1 {
  %a = sb.parameter "a" : tensor<f32>
  sb.output(%a : tensor<f32>)
}
