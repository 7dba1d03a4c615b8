// RUN: terrazzo opt %s --split-input-file --infer-sizes | FileCheck %s
// RUN: terrazzo opt %s --split-input-file --infer-sizes --canonicalize --cse --infer-sizes | FileCheck %s

// An assertion becomes a range, and JAX's name for the size becomes the symbol's.
// CHECK: @main(%arg0: tensor<?x6xf32, #sizes.of<b{2..}>>) -> tensor<?xf32, #sizes.of<b{2..} * 6>>
// CHECK-NEXT: stablehlo.reshape %arg0
// CHECK-NEXT: return
// CHECK-NOT: @flatten
func.func @main(%x: tensor<?x6xf32>) -> tensor<?xf32> {
  %b = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x6xf32>) -> tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %ok = stablehlo.compare GE, %b, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%ok) {has_side_effect = true} : (tensor<i1>) -> ()
  %0 = call @flatten(%b, %x) : (tensor<i32>, tensor<?x6xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func private @flatten(%b: tensor<i32> {jax.global_constant = "b"}, %x: tensor<?x6xf32>) -> tensor<?xf32> {
  %six = stablehlo.constant dense<6> : tensor<i32>
  %size = stablehlo.multiply %b, %six : tensor<i32>
  %shape = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %0 = stablehlo.dynamic_reshape %x, %shape : (tensor<?x6xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// A start that is data, with a length that is a formula. The clamp is the slice's own.
// CHECK: @main(%arg0: tensor<?xf32, #sizes.of<x_0{0..}>>, %arg1: tensor<?xf32, #sizes.of<y_0{0..}>>, %arg2: tensor<i32>)
// CHECK-SAME: needs y_0 <= x_0
// CHECK-NEXT: stablehlo.dynamic_slice %arg0, %arg2, sizes = [y_0{0..}]
// CHECK-NEXT: return
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %i: tensor<i32>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<1xi32>
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %m = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %n = stablehlo.get_dimension_size %y, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %size = stablehlo.reshape %m : (tensor<i32>) -> tensor<1xi32>
  %length = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %wanted = stablehlo.reshape %i : (tensor<i32>) -> tensor<1xi32>
  %room = stablehlo.subtract %size, %length : tensor<1xi32>
  %start = stablehlo.clamp %zero, %wanted, %room : tensor<1xi32>
  %limit = stablehlo.add %start, %length : tensor<1xi32>
  %0 = stablehlo.real_dynamic_slice %x, %start, %limit, %one : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// A size from data that is sure to be in range is measured, with no check.
// CHECK: @main(%arg0: tensor<8xf32>, %arg1: tensor<i32>) -> tensor<?xf32, #sizes.of<count{0..5}>> {
// CHECK: %[[COUNT:.*]] = stablehlo.clamp
// CHECK-NEXT: sizes.measure %[[COUNT]] as count{0..5}
// CHECK-NEXT: stablehlo.slice %arg0 [0:count{0..5}]
func.func @main(%x: tensor<8xf32>, %n: tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<8>> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %five = stablehlo.constant dense<5> : tensor<i32>
  %count = stablehlo.clamp %zero, %n, %five : tensor<i32>
  %0 = stablehlo.set_dimension_size %x, %count, dim = 0 : (tensor<8xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<8>>
  return %0 : tensor<?xf32, #stablehlo.bounds<8>>
}

// -----

// A function gets sizes of its own at each call, and a pin stays with its op.
// CHECK: stablehlo.negate %arg0 {terrazzo.tile = array<i64: 4>} : tensor<?xf32, #sizes.of<x_0{0..}>>
// CHECK: stablehlo.negate %{{.*}} {terrazzo.tile = array<i64: 4>} : tensor<?xf32, #sizes.of<y_0{0..9}>>
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32, #stablehlo.type_extensions<bounds = [9]>>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = call @negate(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = stablehlo.convert %y : (tensor<?xf32, #stablehlo.bounds<9>>) -> tensor<?xf32>
  %2 = stablehlo.composite "my.negate" %1 {decomposition = @negate} : (tensor<?xf32>) -> tensor<?xf32>
  return %0, %2 : tensor<?xf32>, tensor<?xf32>
}
func.func private @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.negate %x {terrazzo.tile = array<i64: 4>} : tensor<?xf32>
  return %0 : tensor<?xf32>
}
