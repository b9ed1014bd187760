// RUN: sb-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{format version 99, but this sbopt reads up to version 1; upgrade sbopt}}
sb.program version 99 { sb.an_op_from_the_future }

// -----
sb.program version 1 {
  %a = sb.parameter "w" : tensor<f32>
  // expected-error @below {{repeats the name "w"}}
  %b = sb.parameter "w" : tensor<f32>
}

// -----
sb.program version 1 {
  %x = sb.input : tensor<f32>
  // expected-error @below {{operand 0 is not an sb.parameter}}
  %opt = sb.optimizer "SGD"(%x : tensor<f32>)
}

// -----
sb.program version 1 {
  // expected-error @below {{needs one symbol for each `?`}}
  %x = sb.input : tensor<?x?xf32, #sb.symbols<"n">>
}

// -----
sb.program version 1 {
  %x = sb.input : tensor<f32>
  // expected-error @below {{has no input 2}}
  %y = sb.function "F"(%x : tensor<f32>) returns_none [2] -> tensor<f32>
}

// -----
sb.program version 1 {
  %x = sb.input : tensor<f32>
  // expected-error @below {{has 2 results but 1 values in `wrt`}}
  %g:2 = sb.grad(%x : tensor<f32>) wrt(%x : tensor<f32>) -> tensor<f32>, tensor<f32>
}

// -----
sb.program version 1 {
  %x = sb.input : tensor<f32>
  // expected-error @below {{belongs in a resolved program}}
  %y = sb.update %x with(%x : tensor<f32>) : tensor<f32>
}

// -----
sb.program version 1 resolved {
  %w = sb.parameter "w" : tensor<f32>
  %opt = sb.optimizer "SGD"(%w : tensor<f32>)
  // expected-error @below {{needs one gradient for each parameter}}
  sb.step %opt
}

// -----
sb.program version 1 {
  %y = sb.if -> tensor<f32> {
    // expected-error @below {{gives 0 values for 1 results}}
    sb.yield
  } else {
  }
}

// -----
sb.program version 1 {
  %x = sb.input : tensor<f32>
  // expected-error @below {{repeats the argument 'dim'}}
  %y = sb.op "sum"(%x, dim = 0, dim = 1) : (tensor<f32>) -> tensor<f32>
}

// -----
sb.program version 1 {
  // expected-error @below {{has the unknown attribute "sb.seen"}}
  %x = sb.input {sb.seen} : tensor<f32>
}
