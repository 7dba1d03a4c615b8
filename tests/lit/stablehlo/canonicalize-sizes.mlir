// RUN: terrazzo opt %s --canonicalize --cse --sccp --derive-tiles | FileCheck %s

// CHECK-LABEL: @two_unknown_sizes_may_differ
// CHECK: stablehlo.slice %arg0 [1:3]
// CHECK: stablehlo.broadcast_in_dim
// CHECK: stablehlo.select
func.func @two_unknown_sizes_may_differ(%x: tensor<?xf32>, %y: tensor<4xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) {
  %true = stablehlo.constant dense<true> : tensor<i1>
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %0 = stablehlo.slice %x [1:3] : (tensor<?xf32>) -> tensor<?xf32>
  %1 = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<f32>) -> tensor<?xf32>
  %2 = "stablehlo.select"(%true, %y, %x) : (tensor<i1>, tensor<4xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0, %1, %2 : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>
}

!n = tensor<?xf32, #sizes.of<n>>

// CHECK-LABEL: @a_symbolic_splat_is_a_broadcast
// CHECK-NEXT: %[[HALF:.*]] = stablehlo.constant dense<5.000000e-01> : tensor<f32>
// CHECK-NEXT: %[[SPLAT:.*]] = stablehlo.broadcast_in_dim %[[HALF]], dims = []
// CHECK-NEXT: stablehlo.multiply %arg0, %[[SPLAT]]
// CHECK-NEXT: return
func.func @a_symbolic_splat_is_a_broadcast(%x: !n) -> !n {
  %two = stablehlo.constant dense<2.0> : tensor<1xf32>
  %0 = stablehlo.broadcast_in_dim %two, dims = [0] : (tensor<1xf32>) -> !n
  %1 = stablehlo.reverse %0, dims = [0] : !n
  %2 = stablehlo.slice %x [0:n] : (!n) -> !n
  %3 = stablehlo.divide %2, %1 : !n
  return %3 : !n
}

// CHECK-LABEL: @a_measure_stays_above_its_uses
// CHECK-NEXT: sizes.measure %arg0 as u{0..4}
// CHECK-NEXT: sizes.value u{0..4} + 1
// CHECK-NEXT: return
func.func @a_measure_stays_above_its_uses(%n: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  sizes.measure %n as u{0..4} : tensor<i32>
  %0 = sizes.value u{0..4} + 1 : tensor<i32>
  %1 = sizes.value 1 + u{0..4} : tensor<i32>
  return %0, %1 : tensor<i32>, tensor<i32>
}

// CHECK-LABEL: @windows_and_pins_with_formulas
// CHECK: window = {pad = {{\[}}[n, 1]]}
// CHECK-SAME: terrazzo.tile = array<i64: 1, 1, 8>
// CHECK: stablehlo.reshape {{.*}} {terrazzo.tile = array<i64: 8>}
func.func @windows_and_pins_with_formulas(%x: tensor<1x1x?xf32, #sizes.of<n>>, %k: tensor<1x1x2xf32>) -> tensor<?xf32, #sizes.of<2 * n>> {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[n, 1]]} {batch_group_count = 1, feature_group_count = 1, terrazzo.tile = array<i64: 1, 1, 8>} : (tensor<1x1x?xf32, #sizes.of<n>>, tensor<1x1x2xf32>) -> tensor<1x1x?xf32, #sizes.of<2 * n>>
  %1 = stablehlo.reshape %0 : (tensor<1x1x?xf32, #sizes.of<2 * n>>) -> tensor<?xf32, #sizes.of<2 * n>>
  return %1 : tensor<?xf32, #sizes.of<2 * n>>
}
