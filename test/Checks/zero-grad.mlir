// RUN: not sb-opt %s --detect-zero-grads=notes -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[zero-grad]

!m = tensor<4x4xf32>
!c = tensor<4x1xf32>
!v = tensor<4xf32>

sb.program version 1 {
  %x = sb.input : !m
  %rounded = sb.parameter "rounded" : !m
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [zero-grad] {{.*}} the derivative of `round` is zero
  %0 = sb.op "round"(%rounded) : (!m) -> !m

  %score = sb.parameter "score" : !c
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [zero-grad] {{.*}} `softmax` normalises a single element
  %1 = sb.op "softmax"(%score, dim = -1) : (!c) -> !c

  %gate = sb.parameter "gate" {sb.observed = {gradient_max = 4.0e-10}} : !c
  %total = sb.op "sum"(%gate, dim = [1], keepdim = true) : (!c) -> !c
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [zero-grad] {{.*}} both sides are the same value
  %2 = sb.op "div"(%gate, %total) : (!c, !c) -> !c

  %scaled = sb.parameter "scaled" : !m
  %h = sb.op "mm"(%x, %scaled) : (!m, !m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} warning: [zero-grad] {{.*}} the other factor is zero
  %3 = sb.op "mul"(%h, other = 0) : (!m) -> !m

  // CHECK: init.py:{{[12]}}:1: error: [zero-grad] {{.*}} starts at zero
  // CHECK: parameters: a, b
  %a = sb.parameter "a" {zeroed = loc("init.py":1:1)} : !m
  %b = sb.parameter "b" {zeroed = loc("init.py":2:1)} : !m
  %xa = sb.op "mm"(%x, %a) : (!m, !m) -> !m
  %4 = sb.op "mm"(%xa, %b) : (!m, !m) -> !m

  %w = sb.parameter "w" : !m
  // CHECK: :[[#@LINE+1]]:{{.*}} remark: [zero-grad] {{.*}} `batch_norm` cancels this bias
  %bias = sb.parameter "bias" : !v
  %z = sb.op "linear"(%x, %w, %bias) : (!m, !m, !v) -> !m
  %5 = sb.op "batch_norm"(%z, training = true) : (!m) -> !m
  sb.backward(%0, %1, %2, %3, %4, %5 : !m, !c, !c, !m, !m, !m)
}

// Nothing here is a finding.
sb.program version 1 {
  %x = sb.input : !m
  // LoRA.
  %a = sb.parameter "a" : !m
  %b = sb.parameter "b" {zeroed = loc(unknown)} : !m
  %xa = sb.op "mm"(%x, %a) : (!m, !m) -> !m
  %0 = sb.op "mm"(%xa, %b) : (!m, !m) -> !m
  // Straight through.
  %w = sb.parameter "w" : !m
  %rounded = sb.op "round"(%w) : (!m) -> !m
  %1 = sb.op "add"(%w, %rounded) : (!m, !m) -> !m
  // A gate divided by its detached self keeps its gradient.
  %gate = sb.parameter "gate" : !c
  %constant = sb.op "detach"(%gate) : (!c) -> !c
  %2 = sb.op "div"(%gate, %constant) : (!c, !c) -> !c
  // The run says otherwise.
  %seen = sb.parameter "seen" {sb.observed = {gradient_max = 0.5}} : !m
  %3 = sb.op "sign"(%seen) : (!m) -> !m
  sb.backward(%0, %1, %2, %3 : !m, !m, !c, !m)
}
