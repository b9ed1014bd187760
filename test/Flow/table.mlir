// RUN: sb-opt %s --print-grad-flow=why=body.weight -o /dev/null 2>&1 | FileCheck %s
// RUN: not sb-opt %s --print-grad-flow=why=weight.body 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// CHECK:      module  fit  probe  square (table.mlir:[[#]])  steps
// CHECK-NEXT: body    1/1    0/1                  0/1    0/1
// CHECK-NEXT: head    1/1    1/1                  1/1    0/1
// CHECK-NEXT: all     2/2    1/2                  1/2    0/2
// UNKNOWN: no parameter is called 'weight.body'
!t = tensor<f32>
sb.program version 1 {
  %x = sb.input : !t
  %body = sb.parameter "body.weight" : !t
  %head = sb.parameter "head.weight" : !t
  // CHECK:      fit: body.weight gets a gradient
  // CHECK-NEXT: table.mlir:[[@LINE+2]]: mul
  // CHECK-NEXT: table.mlir:[[@LINE+2]]: mul
  %h = sb.op "mul"(%x, %body) : (!t, !t) -> !t
  %fit = sb.op "mul"(%h, %head) : (!t, !t) -> !t
  sb.name "fit" %fit : !t
  // CHECK:      probe: body.weight gets no gradient
  // CHECK-NEXT: table.mlir:[[@LINE+1]]: `.detach()` cuts the gradient
  %still = sb.op "detach"(%h) : (!t) -> !t
  %error = sb.op "sub"(%still, %head) : (!t, !t) -> !t
  %probe = sb.op "abs"(%error) : (!t) -> !t
  sb.name "probe" %probe : !t
  // A variable outranks the expression that weighs it.
  %weighed = sb.op "mul"(%probe, other = 0.1) : (!t) -> !t
  sb.name "0.1 * probe" %weighed expression : !t
  // CHECK:      body.weight gets no gradient: the term is not computed from it
  %decay = sb.op "square"(%head) : (!t) -> !t
  // CHECK:      steps: body.weight gets a gradient that is always zero
  // CHECK-NEXT: table.mlir:[[@LINE+1]]: the derivative of `round` is zero
  %steps = sb.op "round"(%h) : (!t) -> !t
  sb.name "steps" %steps : !t
  %a = sb.op "add"(%fit, %weighed) : (!t, !t) -> !t
  %b = sb.op "add"(%a, %decay) : (!t, !t) -> !t
  %loss = sb.op "add"(%b, %steps) : (!t, !t) -> !t
  sb.backward(%loss : !t)
}
