// Each op of the shard dialect, with its optional parts.
shard.grid @g(shape = 2x3x4)
func.func @f(%x: tensor<4x8xf32>, %i: index, %n: i64, %m: memref<6x8xf32>) {
  %0:3 = shard.grid_shape @g : index, index, index
  %1 = shard.grid_shape @g axes = [2] : index
  %2:3 = shard.process_multi_index on @g : index, index, index
  %3 = shard.process_linear_index on @g : index
  %4:2 = shard.neighbors_linear_indices on @g[%i, %i, %i] split_axes = [1] : index, index
  %s = shard.sharding @g split_axes = [[0], [], [1,2]] halo_sizes = [1, %n, 2, 2] : !shard.sharding
  %t = shard.sharding @g split_axes = [[0]] sharded_dims_offsets = [0, 1, 4] : !shard.sharding
  %u = shard.get_sharding %x : tensor<4x8xf32> -> !shard.sharding
  %5:2 = shard.shard_shape dims = [8, %i] sharding = %t device = [%i, 0, 1] : index, index
  %6 = shard.shard %x to %t annotate_for_users : tensor<4x8xf32>
  %7 = shard.all_gather %x on @g grid_axes = [0] gather_axis = 1 : tensor<4x8xf32> -> tensor<4x16xf32>
  %8 = shard.all_reduce %x on @g grid_axes = [0] reduction = max : tensor<4x8xf32> -> tensor<4x8xf64>
  %80 = shard.all_reduce %x on @g : tensor<4x8xf32> -> tensor<4x8xf64>
  %9 = shard.all_slice %x on @g grid_axes = [0] slice_axis = 1 : tensor<4x8xf32> -> tensor<4x4xf32>
  %10 = shard.all_to_all %x on @g grid_axes = [0] split_axis = 0 concat_axis = 1 : tensor<4x8xf32> -> tensor<2x16xf32>
  %11 = shard.broadcast %x on @g grid_axes = [0, 2] root = [1, %i] : (tensor<4x8xf32>, index) -> tensor<4x8xf32>
  %12 = shard.gather %x on @g grid_axes = [0] gather_axis = 0 root = [1] : (tensor<4x8xf32>) -> tensor<8x8xf32>
  %13 = shard.scatter %x on @g grid_axes = [0] scatter_axis = 0 root = [1] : (tensor<4x8xf32>) -> tensor<2x8xf32>
  %14 = shard.reduce %x on @g grid_axes = [0] reduction = bitwise_and root = [1] : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %15 = shard.reduce_scatter %x on @g grid_axes = [0] reduction = min scatter_axis = 0 : tensor<4x8xf32> -> tensor<2x8xf32>
  %16 = shard.send %x on @g grid_axes = [0] destination = [1] : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %17 = shard.recv %x on @g grid_axes = [0] source = [1] : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %18 = shard.recv %x on @g grid_axes = [0] : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %19 = shard.shift %x on @g grid_axes = [0] shift_axis = 0 offset = -1 rotate : tensor<4x8xf32> -> tensor<4x8xf32>
  %20 = shard.update_halo %m on @g split_axes = [[0]] halo_sizes = [1, %n] : memref<6x8xf32>
  return
}
