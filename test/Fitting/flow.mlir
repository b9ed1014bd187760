// RUN: sb-opt --print-param-flow %s -o /dev/null 2>&1 | FileCheck %s

// A loss on the slope alone reaches everything but the constant terms.
// CHECK: w: live
// CHECK: b: live
// CHECK: v: live
// CHECK: shift: none, differentiated
sb.program version 1 {
  %x = sb.input requires_grad : tensor<5x4xf32>
  %seed = sb.input : tensor<5xf32>
  %w = sb.parameter "w" : tensor<4x8xf32>
  %b = sb.parameter "b" : tensor<8xf32>
  %v = sb.parameter "v" : tensor<8xf32>
  %shift = sb.parameter "shift" : tensor<f32>
  %e = sb.fitting f32 [#sb.layer<"tanh", inputs = 4, outputs = 8, bias = true>]
      (%x : tensor<5x4xf32>) parameters(%w, %b : tensor<4x8xf32>, tensor<8xf32>)
      head(%v, %shift : tensor<8xf32>, tensor<f32>) -> tensor<5xf32>
  %slope = sb.fitting_grad %e, %seed : tensor<5xf32>, tensor<5xf32> -> tensor<5x4xf32>
  sb.output(%slope : tensor<5x4xf32>)
}
