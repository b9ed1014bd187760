// RUN: not sb-opt --sb-check --split-input-file %s -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=error: --implicit-check-not=warning:

!v = tensor<4xf32>
sb.program version 1 {
  %x = sb.input : !v
  %w = sb.parameter "w" : !v
  %spare = sb.parameter "spare" : !v
  %h = sb.op "mul"(%x, %w) : (!v, !v) -> !v
  %y = sb.if -> !v {
    // An arm that does without a parameter cuts nothing.
    %more = sb.op "add"(%h, %spare) : (!v, !v) -> !v
    sb.yield %more : !v
  } else {
    // CHECK: :[[@LINE+3]]:{{.*}} warning: [dead-param] 1 parameter never gets a gradient on one branch
    // CHECK: note: parameters: w{{$}}
    // CHECK: :[[@LINE-7]]:{{.*}} note: only when this condition is false
    %cut = sb.op "detach"(%h) : (!v) -> !v
    sb.yield %cut : !v
  }
  sb.output(%y : !v)
}

// -----

!v = tensor<4xf32>
sb.program version 1 {
  %w = sb.parameter "w" : !v
  %p = sb.op "sigmoid"(%w) : (!v) -> !v
  %y = sb.if -> !v {
    // CHECK: :[[@LINE+1]]:{{.*}} error: [double-activation] {{.*}} on one branch
    %again = sb.op "sigmoid"(%p) : (!v) -> !v
    sb.yield %again : !v
  } else {
    sb.yield %p : !v
  }
  sb.output(%y : !v)
}

// -----

// The same in an arm that the model's settings turn off.
!v = tensor<4xf32>
sb.program version 1 {
  %w = sb.parameter "w" : !v
  %p = sb.op "sigmoid"(%w) : (!v) -> !v
  %y = sb.if -> !v {
    // CHECK: :[[@LINE+2]]:{{.*}} warning: [double-activation] {{.*}} on one branch
    // CHECK: note: only when this condition is true, which the model's settings now rule out
    %again = sb.op "sigmoid"(%p) : (!v) -> !v
    sb.yield %again : !v
  } else {
    sb.yield %p : !v
  } {sb.configured = false}
  sb.output(%y : !v)
}

// -----

// Another graph may train the parameter.
!v = tensor<4xf32>
sb.program version 1 attributes {sb.partial} {
  %w = sb.parameter "w" : !v
  %cut = sb.op "detach"(%w) : (!v) -> !v
  sb.output(%cut : !v)
}
