// RUN: terrazzo opt %s --derive-tiles --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @both_ways
// CHECK: stablehlo.transpose {{.*}}terrazzo.tile = array<i64: 8, 16>
// CHECK: stablehlo.dot_general {{.*}}terrazzo.tile = array<i64: 8, 4>
// CHECK: stablehlo.broadcast_in_dim {{.*}}terrazzo.tile = array<i64: 8, 4>
// CHECK: stablehlo.add {{.*}}terrazzo.tile = array<i64: 8, 4>
// CHECK: stablehlo.reshape {{.*}}terrazzo.tile = array<i64: 1, 8, 4>
// CHECK: stablehlo.slice {{.*}}terrazzo.tile = array<i64: 1, 8, 4>
// CHECK: stablehlo.reduce{{.*}}terrazzo.tile = array<i64: 8, 4>
func.func @both_ways(%a: tensor<16x64xf32>, %b: tensor<16x12xf32>, %bias: tensor<12xf32>, %zero: tensor<f32>) -> tensor<32x8xf32> {
  %0 = stablehlo.transpose %a, dims = [1, 0] : (tensor<16x64xf32>) -> tensor<64x16xf32>
  %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [0] : (tensor<64x16xf32>, tensor<16x12xf32>) -> tensor<64x12xf32>
  %2 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<12xf32>) -> tensor<64x12xf32>
  %3 = stablehlo.add %1, %2 {terrazzo.tile = array<i64: 8, 4>} : tensor<64x12xf32>
  %4 = stablehlo.reshape %3 : (tensor<64x12xf32>) -> tensor<2x32x12xf32>
  %5 = stablehlo.slice %4 [0:2, 0:32, 4:12] : (tensor<2x32x12xf32>) -> tensor<2x32x8xf32>
  %6 = stablehlo.reduce(%5 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2x32x8xf32>, tensor<f32>) -> tensor<32x8xf32>
  return %6 : tensor<32x8xf32>
}

// -----

// CHECK-LABEL: @torn
// CHECK: stablehlo.reshape {{.*}}{terrazzo.kernel_boundary}
func.func @torn(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = stablehlo.negate %x {terrazzo.tile = array<i64: 2, 1>} : tensor<2x3xf32>
  // expected-warning @+1 {{cannot cross this reshape from [2, 3] to [3, 2]: output axis 1}}
  %1 = stablehlo.reshape %0 : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// -----

func.func @no_carrier(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-warning @+1 {{'stablehlo.reverse' cannot carry a tile}}
  %0 = "stablehlo.reverse"(%x) {dimensions = array<i64: 0>, terrazzo.tile = array<i64: 2>} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @wrong_rank(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{an array<i64> of 1 positive sizes}}
  %0 = stablehlo.negate %x {terrazzo.tile = array<i64: 2, 2>} : tensor<4xf32>
  return %0 : tensor<4xf32>
}
