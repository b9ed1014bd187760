// RUN: sb-opt %s --print-param-flow -o /dev/null 2>&1 | FileCheck %s --match-full-lines
// RUN: sb-opt %s --strip-observations --print-param-flow -o /dev/null 2>&1 | FileCheck %s --check-prefix=STRIPPED

!v = tensor<4xf32>
!i = tensor<4xi64>

sb.program version 1 {
  %x = sb.input requires_grad : !v

  // CHECK: live: live
  %live = sb.parameter "live" : !v
  // CHECK: frozen: frozen
  %frozen = sb.parameter "frozen" frozen : !v
  %0 = sb.op "mul"(%live, %frozen) : (!v, !v) -> !v

  // CHECK: rounded: zero
  %rounded = sb.parameter "rounded" : !v
  %1 = sb.op "round"(%rounded) : (!v) -> !v

  // CHECK: custom: unknown
  %custom = sb.parameter "custom" : !v
  %2 = sb.op "mine::op"(%custom) : (!v) -> !v

  // Evidence fills in for a missing rule.
  // CHECK: seen: none, no-derivative at line [[#@LINE+3]]
  // STRIPPED: seen: unknown
  %seen = sb.parameter "seen" : !v
  %3 = sb.op "mine::op"(%seen) {sb.observed = {untracked = true}} : (!v) -> !v

  // CHECK: template: none
  %template = sb.parameter "template" : !v
  %4 = sb.op "zeros_like"(%template) : (!v) -> !v

  // A write through a view makes the base depend on what was written.
  // CHECK: written: live
  %written = sb.parameter "written" : !v
  %view = sb.op "slice"(%4, dim = 0) : (!v) -> !v
  %5 = sb.op "copy_"(%view, %written) : (!v, !v) -> !v

  // The values of a sort carry a gradient; its indices do not.
  // CHECK: values: live
  // CHECK: indices: none, indices at line [[#@LINE+4]]
  %values = sb.parameter "values" : !v
  %indices = sb.parameter "indices" : !v
  %6:2 = sb.op "sort"(%values) : (!v) -> (!v, !i)
  %7:2 = sb.op "sort"(%indices) : (!v) -> (!v, !i)
  %8 = sb.op "gather"(%6#0, _, %7#1, dim = 0) : (!v, !i) -> !v

  // Each element of a foreach op keeps to itself.
  // CHECK: first: live
  // CHECK: second: none
  %first = sb.parameter "first" : !v
  %second = sb.parameter "second" : !v
  %9:2 = sb.op "_foreach_exp"([%first, %second]) : (!v, !v) -> (!v, !v)

  // The weight is in the derivative; the offset is not.
  // CHECK: weight: live
  // CHECK: offset: none, differentiated at line [[#@LINE+5]]
  %weight = sb.parameter "weight" : !v
  %offset = sb.parameter "offset" : !v
  %energy = sb.op "addcmul"(%offset, %weight, %x) : (!v, !v, !v) -> !v
  %slope = sb.op "clone"(%weight) part : (!v) -> !v
  %force = sb.grad(%energy : !v) wrt(%x : !v) create_graph parts(%slope : !v) -> !v

  // One arm of a branch is enough, and so is the second turn of a loop.
  // CHECK: branch: live
  // CHECK: late: live
  %branch = sb.parameter "branch" : !v
  %late = sb.parameter "late" : !v
  %10 = sb.if -> !v {
    sb.yield %x : !v
  } else {
    sb.yield %branch : !v
  }
  %11:2 = sb.loop(%x, %x : !v, !v) -> !v, !v {
  ^turn(%a: !v, %b: !v):
    sb.yield %b, %late : !v, !v
  }

  sb.output(%0, %1, %2, %3, %4, %8, %9#0, %force, %10, %11#0 : !v, !v, !v, !v, !v, !v, !v, !v, !v, !v)
}
