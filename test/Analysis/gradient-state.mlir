// RUN: sb-opt %s --print-gradient-state -o /dev/null 2>&1 | FileCheck %s --match-full-lines

!v = tensor<4xf32>

sb.program version 1 {
  %a = sb.parameter "a" : !v
  %b = sb.parameter "b" : !v
  %optA = sb.optimizer "SGD"(%a : !v)
  %optB = sb.optimizer "SGD"(%b : !v)
  // CHECK: a from line [[#B:@LINE+2]]: applied at line [[#@LINE+3]]; applied at line [[#@LINE+4]]; kept
  // CHECK: b from line [[#B]]: cleared at line [[#@LINE+4]]
  sb.backward(%a, %b : !v, !v)
  sb.step %optA
  sb.step %optA
  sb.clear_grad(%b : !v)
  // CHECK: b from line [[#@LINE+1]]: read; kept
  sb.backward(%b : !v)
  %g = sb.read_grad %b : !v -> !v
  %saved = sb.op "clone"(%g) : (!v) -> !v
}
