// RUN: sb-opt %s --print-axes -o /dev/null 2>&1 | FileCheck %s

!m = tensor<4x4xf32>
!v = tensor<4xf32>
!c = tensor<4x4x4xf32>

// Every size is 4, so only the labels tell the axes apart.
sb.program version 1 {
  // CHECK: input: [a0, a1]
  %x = sb.input : !m
  // CHECK: parameter: [a2, a1]
  %w = sb.parameter "w" : !m
  // CHECK: linear: [a0, a2]
  %h = sb.op "linear"(%x, %w) : (!m, !m) -> !m
  // CHECK: t: [a2, a0]
  %t = sb.op "t"(%h) : (!m) -> !m
  // CHECK: mm: [a0, a0]
  %gram = sb.op "mm"(%h, %t) : (!m, !m) -> !m
  // CHECK: sum: [a0]
  %n = sb.op "sum"(%h, dim = [1]) : (!m) -> !v
  // CHECK: mean: [1, a2]
  %k = sb.op "mean"(%h, dim = [0], keepdim = true) : (!m) -> tensor<1x4xf32>
  // Broadcasting between ranks is no evidence.
  // CHECK: div: [a0, a2]
  %d = sb.op "div"(%h, %n) : (!m, !v) -> !m
  // CHECK: einsum: [a2, a0, a1]
  %e = sb.op "einsum"(_, [%h, %x], equation = "bo,bi->obi") : (!m, !m) -> !c
  // CHECK: view: [a3, a1]
  %flat = sb.op "view"(%e) : (!c) -> tensor<16x4xf32>
  // CHECK: view: [a2, a0, a1]
  %back = sb.op "view"(%flat) : (tensor<16x4xf32>) -> !c
  // A loss says that a target's axis is the batch.
  // CHECK: input: [a0]
  %y = sb.input : tensor<4xi64>
  %loss = sb.op "cross_entropy_loss"(%h, %y) : (!m, tensor<4xi64>) -> tensor<f32>
  // CHECK: input: [a4]
  %i = sb.input : tensor<4xi64>
  // CHECK: gather: [a4]
  %g = sb.op "gather"(%n, _, %i, dim = 0) : (!v, tensor<4xi64>) -> !v
  // CHECK: input: [a5, a6]
  %s = sb.input : tensor<?x3xf32, #sb.symbols<"n">>
  // CHECK: unsqueeze: [a5, 1, a6]
  %u = sb.op "unsqueeze"(%s, dim = 1) : (tensor<?x3xf32, #sb.symbols<"n">>) -> tensor<?x1x3xf32, #sb.symbols<"n">>
}
