!rows = tensor<?x?xf32, #sizes.of<n{0..}, m>>
!square = tensor<?x?xf32, #sizes.of<n{0..}, n{0..}>>
!kept = tensor<?x?xf32, #sizes.of<u{0..n{0..}}, n{0..}>>

// The first rows of x times its transpose.
func.func @main(%x: !rows, %count: tensor<i32>) -> !kept attributes {
  terrazzo.requirements = [[#sizes.of<99 - m>, "a row has {0} elements", #sizes.of<m>],
                           [#sizes.of<9 - u{0..n{0..}}>, "{0} rows are too many", #sizes.of<u{0..n{0..}}>]]
} {
  %gram = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (!rows, !rows) -> !square
  sizes.measure %count as u{0..n{0..}} : tensor<i32>
  %kept = stablehlo.slice %gram [0:u{0..n{0..}}, 0:n{0..}] : (!square) -> !kept
  return %kept : !kept
}
