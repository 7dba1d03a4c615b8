module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32, terrazzo.target = {features = ["+avx", "+avx2", "+bmi", "+bmi2", "+cmov", "+cx16", "+cx8", "+f16c", "+fma", "+fxsr", "+lzcnt", "+mmx", "+movbe", "+popcnt", "+sahf", "+sse", "+sse2", "+sse3", "+sse4.1", "+sse4.2", "+ssse3", "+xsave"], kind = "cpu", local_bytes = 524288 : i64, model = "x86-64-v3", registers = 16 : i64, shares_loads = false, subgroup = 1 : i64, threads = 1 : i64, triple = "x86_64-unknown-linux-gnu", vector_bytes = 32 : i64, workers = 8 : i64}} {
  func.func @main(%arg0: tensor<96xf32>, %arg1: tensor<240xf32>, %arg2: tensor<8xi32>) -> (tensor<160xf32>, tensor<5xf32>) attributes {terrazzo.signature = (tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>) -> (tensor<8x20xf32>, tensor<5xf32>)} {
    %0 = tile.launch @kernel0() {reason = "it reads no stage that could take it in"} : () -> tensor<5xf32>
    %1 = tile.launch @kernel1() {reason = "it reads no stage that could take it in"} : () -> tensor<1xi32>
    %2 = tile.launch @kernel2(%arg0, %arg1) {reason = "it reads no stage that could take it in"} : (tensor<96xf32>, tensor<240xf32>) -> tensor<160xf32>
    %3 = tile.launch @kernel9(%2) {reason = "a copy: the buffer is still needed"} : (tensor<160xf32>) -> tensor<160xf32>
    %4:3 = scf.while (%arg3 = %1, %arg4 = %3, %arg5 = %0) : (tensor<1xi32>, tensor<160xf32>, tensor<5xf32>) -> (tensor<1xi32>, tensor<160xf32>, tensor<5xf32>) {
      %5 = tile.launch @kernel3(%arg3) {reason = "it reads no stage that could take it in"} : (tensor<1xi32>) -> tensor<1xi1>
      %6 = tile.flag %5
      scf.condition(%6) %arg3, %arg4, %arg5 : tensor<1xi32>, tensor<160xf32>, tensor<5xf32>
    } do {
    ^bb0(%arg6: tensor<1xi32>, %arg7: tensor<160xf32>, %arg8: tensor<5xf32>):
      %7:2 = tile.launch @kernel4(%arg7, %arg6) {reason = "it reads no stage that could take it in"} : (tensor<160xf32>, tensor<1xi32>) -> (tensor<1xi1>, tensor<1xi32>)
      %8 = tile.flag %7#0
      %9 = scf.if %8 -> (tensor<160xf32>) {
        %10 = tile.launch @kernel7(%arg7, %2) {reason = "it reads no stage that could take it in"} : (tensor<160xf32>, tensor<160xf32>) -> tensor<160xf32>
        scf.yield %10 : tensor<160xf32>
      } else {
        %11 = tile.launch @kernel8(%arg7) {reason = "it reads no stage that could take it in"} : (tensor<160xf32>) -> tensor<160xf32>
        scf.yield %11 : tensor<160xf32>
      }
      %12 = tile.launch @kernel5(%9) {reason = "it reads no stage that could take it in"} : (tensor<160xf32>) -> tensor<8xf32>
      %13 = tile.launch @kernel6(%arg8, %arg2, %12) {reason = "an update in place is a kernel of its own"} : (tensor<5xf32>, tensor<8xi32>, tensor<8xf32>) -> tensor<5xf32>
      %14 = tile.launch @kernel10(%7#1) {reason = "a copy: the buffer is still needed"} : (tensor<1xi32>) -> tensor<1xi32>
      %15 = tile.launch @kernel9(%9) {reason = "a copy: the buffer is still needed"} : (tensor<160xf32>) -> tensor<160xf32>
      scf.yield %14, %15, %13 : tensor<1xi32>, tensor<160xf32>, tensor<5xf32>
    } attributes {terrazzo.turns = 3 : i64}
    return %4#1, %4#2 : tensor<160xf32>, tensor<5xf32>
  }
  tile.kernel @kernel0() -> tensor<5xf32> grid [5] tile [5] {
    %0 = tile.map [5] {
      %1 = arith.constant 0.000000e+00 : f32
      tile.yield %1 : f32
    } : tensor<5xf32>
    tile.return %0 : tensor<5xf32>
  }
  tile.kernel @kernel1() -> tensor<1xi32> grid [] tile [] {
    %0 = tile.map [] {
      %1 = arith.constant 0 : i32
      tile.yield %1 : i32
    } : tensor<1xi32>
    tile.return %0 : tensor<1xi32>
  }
  tile.kernel @kernel2(%arg0: tensor<96xf32>, %arg1: tensor<240xf32>) -> tensor<160xf32> grid [8, 20] tile [8, 20] {
    %0 = tile.reduce [8, 20] over [12] {
      %1 = tile.load %arg0[d0 * 12 + d2] : tensor<96xf32>
      %2 = tile.load %arg1[d2 * 20 + d1] : tensor<240xf32>
      %3 = arith.mulf %1, %2 : f32
      tile.yield %3 : f32
    } init {
      %4 = arith.constant 0.000000e+00 : f32
      tile.yield %4 : f32
    } combine {
    ^bb0(%arg2: f32, %arg3: f32):
      %5 = arith.addf %arg2, %arg3 : f32
      tile.yield %5 : f32
    } : tensor<160xf32>
    tile.return %0 : tensor<160xf32>
  }
  tile.kernel @kernel3(%arg0: tensor<1xi32>) -> tensor<1xi1> grid [] tile [] {
    %0 = tile.map [] {
      %1 = tile.load %arg0[0] : tensor<1xi32>
      %2 = arith.constant 3 : i32
      %3 = arith.cmpi slt, %1, %2 : i32
      tile.yield %3 : i1
    } : tensor<1xi1>
    tile.return %0 : tensor<1xi1>
  }
  tile.kernel @kernel4(%arg0: tensor<160xf32>, %arg1: tensor<1xi32>) -> (tensor<1xi1>, tensor<1xi32>) grid [] tile [] {
    %0 = tile.map [] {
      %1 = tile.load %arg0[0] : tensor<160xf32>
      %2 = arith.constant 0.000000e+00 : f32
      %3 = arith.cmpf ogt, %1, %2 : f32
      %4 = arith.extui %3 : i1 to i32
      %5 = arith.constant 1 : i32
      %6 = arith.cmpi ult, %4, %5 : i32
      tile.yield %6 : i1
    } : tensor<1xi1>
    %7 = tile.map [] {
      %8 = tile.load %arg1[0] : tensor<1xi32>
      %9 = arith.constant 1 : i32
      %10 = arith.addi %8, %9 : i32
      tile.yield %10 : i32
    } : tensor<1xi32>
    tile.return %0, %7 : tensor<1xi1>, tensor<1xi32>
  }
  tile.kernel @kernel5(%arg0: tensor<160xf32>) -> tensor<8xf32> grid [8] tile [8] {
    %0 = tile.reduce [8] over [20] {
      %1 = tile.load %arg0[d0 * 20 + d1] : tensor<160xf32>
      tile.yield %1 : f32
    } init {
      %2 = arith.constant 0.000000e+00 : f32
      tile.yield %2 : f32
    } combine {
    ^bb0(%arg1: f32, %arg2: f32):
      %3 = arith.addf %arg1, %arg2 : f32
      tile.yield %3 : f32
    } : tensor<8xf32>
    tile.return %0 : tensor<8xf32>
  }
  tile.kernel @kernel6(%arg0: tensor<5xf32>, %arg1: tensor<8xi32>, %arg2: tensor<8xf32>) -> tensor<5xf32> grid [] tile [] {
    %0 = tile.update %arg0 at [] over [8] {
      %1 = tile.load %arg1[d0] : tensor<8xi32>
      %2 = arith.constant 0 : i32
      %3 = arith.cmpi slt, %1, %2 : i32
      %4 = arith.constant 5 : i32
      %5 = arith.addi %1, %4 : i32
      %6 = arith.select %3, %5, %1 : i32
      %7 = arith.constant 5 : i32
      %8 = arith.minsi %6, %7 : i32
      %9 = arith.constant -1 : i32
      %10 = arith.maxsi %8, %9 : i32
      %11 = arith.constant -1 : i32
      %12 = arith.subi %10, %11 : i32
      %13 = arith.index_cast %12 : i32 to index
      %14 = tile.within [s0 - 1](%13) below 5
      %15 = tile.load %arg2[d0] : tensor<8xf32>
      tile.place %15 at [s0 - 1](%13) if %14 : f32
    } combine {
    ^bb0(%arg3: f32, %arg4: f32):
      %16 = arith.addf %arg3, %arg4 : f32
      tile.yield %16 : f32
    } : (tensor<5xf32>) -> tensor<5xf32>
    tile.return %0 : tensor<5xf32>
  }
  tile.kernel @kernel7(%arg0: tensor<160xf32>, %arg1: tensor<160xf32>) -> tensor<160xf32> grid [160] tile [160] {
    %0 = tile.map [160] {
      %1 = tile.load %arg0[d0] : tensor<160xf32>
      %2 = tile.load %arg1[d0] : tensor<160xf32>
      %3 = arith.maximumf %1, %2 : f32
      tile.yield %3 : f32
    } : tensor<160xf32>
    tile.return %0 : tensor<160xf32>
  }
  tile.kernel @kernel8(%arg0: tensor<160xf32>) -> tensor<160xf32> grid [160] tile [160] {
    %0 = tile.map [160] {
      %1 = tile.load %arg0[d0] : tensor<160xf32>
      %2 = arith.constant 1.000000e+00 : f32
      %3 = arith.subf %1, %2 : f32
      tile.yield %3 : f32
    } : tensor<160xf32>
    tile.return %0 : tensor<160xf32>
  }
  tile.kernel @kernel9(%arg0: tensor<160xf32>) -> tensor<160xf32> grid [160] tile [160] {
    %0 = tile.map [160] {
      %1 = tile.load %arg0[d0] : tensor<160xf32>
      tile.yield %1 : f32
    } : tensor<160xf32>
    tile.return %0 : tensor<160xf32>
  }
  tile.kernel @kernel10(%arg0: tensor<1xi32>) -> tensor<1xi32> grid [1] tile [1] {
    %0 = tile.map [1] {
      %1 = tile.load %arg0[0] : tensor<1xi32>
      tile.yield %1 : i32
    } : tensor<1xi32>
    tile.return %0 : tensor<1xi32>
  }
}
