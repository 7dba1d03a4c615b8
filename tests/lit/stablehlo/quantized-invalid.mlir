// RUN: terrazzo opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x!quant.uniform<i8:f32, 1.0>>, %y: tensor<2x!quant.uniform<u8:f32, 1.0>>) {
  // expected-error@+1 {{needs 'rhs' to be}}
  %0 = stablehlo.add %x, %y : (tensor<2x!quant.uniform<i8:f32, 1.0>>, tensor<2x!quant.uniform<u8:f32, 1.0>>) -> tensor<2x!quant.uniform<i8:f32, 1.0>>
  return
}

// -----

!axis = tensor<2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
func.func @f(%x: !axis) {
  // expected-error@+1 {{needs one scale for all of a tensor}}
  %0 = stablehlo.reverse %x, dims = [0] : !axis
  return
}

// -----

!axis = tensor<2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
func.func @f(%x: !axis) {
  // expected-error@+1 {{along the same axis as its operands}}
  %0 = stablehlo.add %x, %x : (!axis, !axis) -> tensor<2x!quant.uniform<i8:f32, 1.0>>
  return
}

// -----

func.func @f(%x: tensor<2x!quant.uniform<i8:f32, 1.0>>) {
  // expected-error@+1 {{needs its result to hold}}
  %0 = stablehlo.reshape %x : (tensor<2x!quant.uniform<i8:f32, 1.0>>) -> tensor<1x2x!quant.uniform<i8:f32, 2.0>>
  return
}

// -----

!rows = tensor<2x2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
func.func @f(%x: !rows) {
  // expected-error@+1 {{needs its result to hold}}
  %0 = stablehlo.transpose %x, dims = [1, 0] : (!rows) -> !rows
  return
}

// -----

!rows = tensor<2x2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
func.func @f(%x: !rows) {
  // expected-error@+1 {{cannot split, merge or move the axes}}
  %0 = stablehlo.reshape %x : (!rows) -> tensor<2x2x!quant.uniform<i8:f32:1, {1.0, 2.0}>>
  return
}

// -----

!rows = tensor<2x2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
func.func @f(%x: tensor<2x2xf32>, %w: !rows) {
  // expected-error@+1 {{cannot have 'rhs' quantized along axis 0}}
  %0 = stablehlo.dot %x, %w : (tensor<2x2xf32>, !rows) -> tensor<2x2xf32>
  return
}

// -----

!q = tensor<2x2x!quant.uniform<i8:f32, 1.0>>
func.func @f(%x: !q) {
  // expected-error@+1 {{needs either 'rhs' alone to be quantized, or all three}}
  %0 = stablehlo.dot %x, %x : (!q, !q) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error@+1 {{has scales for 2 elements along axis 0, whose size is 3}}
  %0 = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> tensor<3x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error@+1 {{needs one expressed type, but has f32 and f16}}
  %0 = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> tensor<3x!quant.uniform<i8:f16, 1.0>>
  return
}

// -----

func.func @f(%x: tensor<3x!quant.uniform<i8:f32, 1.0>>) {
  // expected-error@+1 {{works on booleans or integers}}
  %0 = stablehlo.not %x : tensor<3x!quant.uniform<i8:f32, 1.0>>
  return
}

// -----

func.func @f(%x: i16) {
  // expected-error@+1 {{needs i16 to be the storage type}}
  %0 = quant.scast %x : i16 to !quant.uniform<i8:f32, 1.0>
  return
}

// -----

// expected-error@+1 {{the scale 70000.0 is no positive number of the type f16}}
func.func private @f(!quant.uniform<i8:f16, 7.0e4>)
