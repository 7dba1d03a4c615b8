// RUN: terrazzo opt %s --optimize-loops | FileCheck %s

// The count is not known, so the exponential runs only if the body will. The mask is cheaper to
// compute than to read, and nothing needs the third carried value.
// CHECK-LABEL: @invariants
// CHECK: stablehlo.if
// CHECK-NEXT: stablehlo.exponential
// CHECK-NEXT: :2 = stablehlo.while
// CHECK: do {
// CHECK-NOT: stablehlo.tanh
// CHECK: stablehlo.compare LT, {{.*}}tensor<64x64xi1>
// CHECK-NOT: stablehlo.tanh
func.func @invariants(%n: tensor<i32>, %x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %h = %x, %unused = %x) : tensor<i32>, tensor<64x64xf32>, tensor<64x64xf32>
  cond {
    %0 = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    %rows = stablehlo.iota dim = 0 : tensor<64x64xi32>
    %columns = stablehlo.iota dim = 1 : tensor<64x64xi32>
    %mask = stablehlo.compare LT, %rows, %columns : (tensor<64x64xi32>, tensor<64x64xi32>) -> tensor<64x64xi1>
    %e = stablehlo.exponential %x : tensor<64x64xf32>
    %product = stablehlo.multiply %h, %e : tensor<64x64xf32>
    %new = stablehlo.select %mask, %product, %h : tensor<64x64xi1>, tensor<64x64xf32>
    %t = stablehlo.tanh %unused : tensor<64x64xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %new, %t : tensor<i32>, tensor<64x64xf32>, tensor<64x64xf32>
  }
  return %r#1 : tensor<64x64xf32>
}

// The total starts at 0.0, and so never holds a -0.0 that adding the zeros would change.
// CHECK-LABEL: @sparse_sum
// CHECK: stablehlo.while(%{{.*}} = %{{.*}}, [[TOTAL:%.*]] = %
// CHECK: [[SUM:%.*]] = stablehlo.add [[TOTAL]]
// CHECK-NEXT: [[SLICE:%.*]] = stablehlo.dynamic_slice [[SUM]]
// CHECK-NEXT: stablehlo.dynamic_update_slice [[TOTAL]], [[SLICE]]
func.func @sparse_sum(%row: tensor<4xf32>) -> tensor<4096xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %n = stablehlo.constant dense<100> : tensor<i32>
  %zeros = stablehlo.constant dense<0.0> : tensor<4096xf32>
  %r:2 = stablehlo.while(%i = %zero, %total = %zeros) : tensor<i32>, tensor<4096xf32>
  cond {
    %0 = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    %term = stablehlo.dynamic_update_slice %zeros, %row, %i : (tensor<4096xf32>, tensor<4xf32>, tensor<i32>) -> tensor<4096xf32>
    %sum = stablehlo.add %total, %term : tensor<4096xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %sum : tensor<i32>, tensor<4096xf32>
  }
  return %r#1 : tensor<4096xf32>
}

// A loop that may never end stays in the branch that guards it.
// CHECK-LABEL: @endless_in_a_branch
// CHECK: stablehlo.while
// CHECK: stablehlo.if
// CHECK-NEXT: stablehlo.while
func.func @endless_in_a_branch(%n: tensor<i32>, %start: tensor<i32>) -> tensor<i32> {
  %r = stablehlo.while(%i = %start) : tensor<i32>
  cond {
    %0 = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    %flag = stablehlo.compare EQ, %i, %start : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %step = "stablehlo.if"(%flag) ({
      %inner = stablehlo.while(%j = %start) : tensor<i32>
      cond {
        %1 = stablehlo.compare NE, %j, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %1 : tensor<i1>
      } do {
        %2 = stablehlo.add %j, %j : tensor<i32>
        stablehlo.return %2 : tensor<i32>
      }
      stablehlo.return %inner : tensor<i32>
    }, {
      stablehlo.return %n : tensor<i32>
    }) : (tensor<i1>) -> tensor<i32>
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %r : tensor<i32>
}
