// RUN: sb-opt --split-input-file --verify-diagnostics %s

sb.program version 1 {
  %x = sb.input : tensor<4x4xf32>
  // expected-error @below {{has a parameter of the wrong size}}
  %e = sb.fitting f32 [#sb.layer<"tanh", inputs = 4, outputs = 16>] (%x : tensor<4x4xf32>)
      parameters(%x : tensor<4x4xf32>) head(%x : tensor<4x4xf32>) -> tensor<4xf32>
}

// -----

sb.program version 1 {
  %x = sb.input : tensor<4x4xf32>
  // expected-error @below {{needs a head of 4 weights}}
  %e = sb.fitting f32 [#sb.layer<"tanh", inputs = 4, outputs = 4>] (%x : tensor<4x4xf32>)
      parameters(%x : tensor<4x4xf32>) head(%x : tensor<4x4xf32>) -> tensor<4xf32>
}

// -----

sb.program version 1 {
  %x = sb.input : tensor<1x1xf32>
  // expected-error @below {{an activation other than tanh and silu}}
  %e = sb.fitting f32 [#sb.layer<"relu", inputs = 1, outputs = 1>] (%x : tensor<1x1xf32>)
      parameters(%x : tensor<1x1xf32>) head(%x : tensor<1x1xf32>) -> tensor<1xf32>
}

// -----

sb.program version 1 {
  %x = sb.input : tensor<1xf32>
  // expected-error @below {{needs the result of an sb.fitting}}
  %slope = sb.fitting_grad %x, %x : tensor<1xf32>, tensor<1xf32> -> tensor<1xf32>
}
