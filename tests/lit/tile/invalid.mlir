// RUN: terrazzo opt %s --split-input-file --verify-diagnostics

tile.kernel @reads_a_neighbour(%x: tensor<8xf32>) -> tensor<8xf32> grid [8] {
  %0 = tile.map [8] {
    %a = tile.load %x[d0] : tensor<8xf32>
    tile.yield %a : f32
  } : tensor<8xf32>
  %1 = tile.map [8] {
    // expected-error @+1 {{reads what another tile may compute}}
    %a = tile.load %0[7 - d0] : tensor<8xf32>
    tile.yield %a : f32
  } : tensor<8xf32>
  tile.return %1 : tensor<8xf32>
}

// -----

func.func @unknown_dimension() {
  %0 = tile.map [8] {
    // expected-error @+1 {{uses a dimension that it does not have}}
    %a = tile.index [d1] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  return
}

// -----

// expected-error @+1 {{needs a tile that divides its grid}}
tile.kernel @adds_twice(%x: tensor<8xi32>) -> tensor<8xi32> grid [8] tile [3] {
  %0 = tile.update %x at [8] {
    %a = tile.index [d0] : i32
    tile.place %a at [d0] : i32
  } combine {
  ^bb0(%old: i32, %new: i32):
    %sum = arith.addi %old, %new : i32
    tile.yield %sum : i32
  } : (tensor<8xi32>) -> tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @scheduled() -> tensor<8xi32> grid [8] tile [4] {
  // expected-error @+1 {{needs its block of [8] to fit in the tile, [4]}}
  %0 = tile.map [8] attributes {schedule = #tile.vectorized<lanes = 8>} {
    %a = tile.index [d0] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @scheduled() -> tensor<8xi32> grid [8] tile [4] {
  // expected-error @+1 {{its 'lanes' to be a power of 2}}
  %0 = tile.map [8] attributes {schedule = #tile.vectorized<lanes = 3>} {
    %a = tile.index [d0] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @scheduled() -> tensor<8xi32> grid [8] tile [4] {
  // expected-error @+1 {{needs a reduction whose operands may be taken in any order}}
  %0 = tile.map [8] attributes {schedule = #tile.horizontal<lanes = 4>} {
    %a = tile.index [d0] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @scheduled() -> tensor<8xi32> grid [8] tile [4] {
  // expected-error @+1 {{which needs a contraction}}
  %0 = tile.map [8] attributes {schedule = #tile.register_block<rows = 1, vectors = 1>} {
    %a = tile.index [d0] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @scheduled() -> tensor<8xi32> grid [8] tile [4] {
  // expected-error @+1 {{needs its 'vectors'}}
  %0 = tile.map [8] attributes {schedule = #tile.packed<rows = 1>} {
    %a = tile.index [d0] : i32
    tile.yield %a : i32
  } : tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}

// -----

tile.kernel @carries_a_neighbour(%x: tensor<8xi32>, %go: tensor<1xi1>) -> tensor<8xi32> grid [8] {
  %0 = tile.loop(%x) while {
  ^bb0(%state: tensor<8xi32>):
    tile.yield %go : tensor<1xi1>
  } do {
  ^bb0(%state: tensor<8xi32>):
    %next = tile.map [8] {
      // expected-error @+1 {{reads what another tile may compute}}
      %a = tile.load %state[7 - d0] : tensor<8xi32>
      tile.yield %a : i32
    } : tensor<8xi32>
    tile.yield %next : tensor<8xi32>
  } : (tensor<8xi32>) -> tensor<8xi32>
  tile.return %0 : tensor<8xi32>
}
