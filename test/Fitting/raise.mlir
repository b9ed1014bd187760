// RUN: sb-opt --sb-raise-fitting --split-input-file --verify-diagnostics %s | FileCheck %s

// Composites with no parts and symbolic rows, as an imported graph has them.
// CHECK-LABEL: sb.program
// CHECK: sb.fitting f32
// CHECK-SAME: #sb.layer<"tanh", inputs = 4, outputs = 8, transposed = true, bias = true>
// CHECK-SAME: #sb.layer<"silu", inputs = 8, outputs = 8, bias = true, idt = true, residual = true>
// CHECK-SAME: table({{.*}} : tensor<3xf64>) types(
// CHECK-NOT: sb.op
// CHECK: sb.output
!in = tensor<?x4xf32, #sb.symbols<"atoms">>
!h = tensor<?x8xf32, #sb.symbols<"atoms">>
!types = tensor<?xi64, #sb.symbols<"atoms">>
!narrow = tensor<?xf32, #sb.symbols<"atoms">>
!wide = tensor<?xf64, #sb.symbols<"atoms">>
sb.program version 1 {
  %x = sb.input : !in
  %types = sb.input : !types
  %table = sb.input : tensor<3xf64>
  %w0 = sb.parameter "w0" : tensor<8x4xf32>
  %w1 = sb.parameter "w1" : tensor<8x8xf32>
  %b = sb.parameter "b" : tensor<8xf32>
  %z0 = sb.op "linear"(%x, %w0, %b) : (!in, tensor<8x4xf32>, tensor<8xf32>) -> !h
  %h0 = sb.op "tanh"(%z0) : (!h) -> !h
  %p = sb.op "einsum"(_, [%w1, %h0], equation = "ij,ni->nj") : (tensor<8x8xf32>, !h) -> !h
  %z1 = sb.op "add.Tensor"(%b, %p) : (tensor<8xf32>, !h) -> !h
  %a = sb.op "silu_"(%z1) : (!h) -> !h
  %y = sb.op "mul.Tensor"(%b, %z1) : (tensor<8xf32>, !h) -> !h
  %h1 = sb.op "add.Tensor"(%y, %h0) : (!h, !h) -> !h
  %e = sb.op "matmul"(%h1, %b) : (!h, tensor<8xf32>) -> !narrow
  %d = sb.op "to.dtype"(%e, dtype = "float64") : (!narrow) -> !wide
  %shift = sb.op "index.Tensor"(%table, [%types]) : (tensor<3xf64>, !types) -> !wide
  %energy = sb.op "add.Tensor"(%d, %shift) : (!wide, !wide) -> !wide
  sb.output(%energy : !wide)
}

// -----

// Only the weights' shapes are known. A hidden value that is needed elsewhere stays.
// CHECK-LABEL: sb.program
// CHECK: %[[H:.*]] = sb.op "tanh"
// CHECK: %[[E:.*]] = sb.fitting f64 [#sb.layer<"tanh", inputs = 4, outputs = 8>]
// CHECK: sb.output(%[[E]], %[[H]]
!any = tensor<*x!sb.unknown>
sb.program version 1 {
  %x = sb.input : !any
  %w = sb.parameter "w" : tensor<4x8xf64>
  %v = sb.parameter "v" : tensor<1x8xf64>
  %z = sb.op "matmul"(%x, %w) : (!any, tensor<4x8xf64>) -> !any
  %h = sb.op "tanh"(%z) : (!any) -> !any
  %e = sb.op "linear"(%h, %v) : (!any, tensor<1x8xf64>) -> !any
  sb.output(%e, %h : !any, !any)
}

// -----

// CHECK-LABEL: sb.program version 1 {
// CHECK-NOT: sb.fitting
// CHECK: sb.output
!h = tensor<5x8xf32>
sb.program version 1 {
  %x = sb.input : !h
  %w = sb.parameter "w" : tensor<8x8xf32>
  %v = sb.parameter "v" : tensor<8x1xf32>
  %z = sb.op "mm"(%x, %w) : (!h, tensor<8x8xf32>) -> !h
  // expected-remark @below {{not a fitting network: `relu` is no part of a layer}}
  %a = sb.op "relu"(%z) : (!h) -> !h
  %h = sb.op "add.Tensor"(%x, %a) : (!h, !h) -> !h
  %e = sb.op "mm"(%h, %v) : (!h, tensor<8x1xf32>) -> tensor<5x1xf32>
  sb.output(%e : tensor<5x1xf32>)
}

// -----

// A cut is never swallowed.
// CHECK-LABEL: sb.program
// CHECK: %[[CUT:.*]] = sb.op "detach"
// CHECK: sb.fitting f32 [#sb.layer<"tanh", inputs = 8, outputs = 8>]{{ ?}}(%[[CUT]] :
!h = tensor<5x8xf32>
sb.program version 1 {
  %x = sb.input : !h
  %w = sb.parameter "w" : tensor<8x8xf32>
  %v = sb.parameter "v" : tensor<8x1xf32>
  %z0 = sb.op "mm"(%x, %w) : (!h, tensor<8x8xf32>) -> !h
  %h0 = sb.op "tanh"(%z0) : (!h) -> !h
  // expected-remark @below {{only the later layers are a fitting network: `detach`}}
  %cut = sb.op "detach"(%h0) : (!h) -> !h
  %z1 = sb.op "mm"(%cut, %w) : (!h, tensor<8x8xf32>) -> !h
  %h1 = sb.op "tanh"(%z1) : (!h) -> !h
  %e = sb.op "mm"(%h1, %v) : (!h, tensor<8x1xf32>) -> tensor<5x1xf32>
  sb.output(%e : tensor<5x1xf32>)
}
