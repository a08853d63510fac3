// Every op and attribute of the gpu dialect, in each of its forms.
module attributes {gpu.container_module} {
  gpu.module @k <#gpu.select_object<1>> [
      #nvvm.target<chip = "sm_80", O = 3, features = "+ptx80", flags = {fast, ftz}, link = ["a.bc"]>,
      #rocdl.target<chip = "gfx90a", abi = "500", flags = {no_wave64}>,
      #nvvm.target<verifyTarget = false>] attributes {a.b} {
    gpu.func @f(%a: memref<?x4xf32>, %n: index {llvm.noundef}, %x: f32)
        workgroup(%w: memref<32xf32, #gpu.address_space<workgroup>> {llvm.align = 16 : i64})
        private(%p: memref<2xf32, #gpu.address_space<private>>) kernel
        attributes {known_block_size = array<i32: 32, 1, 1>, known_grid_size = array<i32: 2, 1, 1>} {
      %0 = gpu.thread_id x
      %1 = gpu.thread_id y upper_bound 32
      %2 = gpu.block_id x
      %3 = gpu.block_dim x
      %4 = gpu.grid_dim z
      %5 = gpu.global_id x
      %6 = gpu.cluster_id x
      %7 = gpu.cluster_dim y
      %8 = gpu.cluster_block_id z
      %9 = gpu.cluster_dim_blocks x
      %10 = gpu.lane_id
      %11 = gpu.lane_id upper_bound 32
      %12 = gpu.subgroup_id upper_bound 3 : index
      %13 = gpu.num_subgroups : index
      %14 = gpu.subgroup_size : index
      %c = arith.constant 1 : i32
      %15, %valid = gpu.shuffle xor %x, %c, %c : f32
      %turned, %inside = gpu.rotate %x, 3, 16 : f32
      %first = gpu.subgroup_broadcast %n, first_active_lane : index
      %chosen = gpu.subgroup_broadcast %x, specific_lane %c : f32
      %A = gpu.subgroup_mma_load_matrix %a[%n, %n] {leadDimension = 4 : index, transpose}
        : memref<?x4xf32> -> !gpu.mma_matrix<8x4xf32, "AOp">
      %B = gpu.subgroup_mma_constant_matrix %x : !gpu.mma_matrix<4x8xf32, "BOp">
      %C = gpu.subgroup_mma_constant_matrix %x : !gpu.mma_matrix<8x8xf32, "COp">
      %D = gpu.subgroup_mma_compute %A, %B, %C {a_transpose}
        : !gpu.mma_matrix<8x4xf32, "AOp">, !gpu.mma_matrix<4x8xf32, "BOp"> -> !gpu.mma_matrix<8x8xf32, "COp">
      %E = gpu.subgroup_mma_elementwise negatef %D
        : (!gpu.mma_matrix<8x8xf32, "COp">) -> !gpu.mma_matrix<8x8xf32, "COp">
      %own = gpu.subgroup_mma_extract_thread_local %E[%n] : !gpu.mma_matrix<8x8xf32, "COp"> -> f32
      %F = gpu.subgroup_mma_insert_thread_local %own, %D[%n]
        : f32, !gpu.mma_matrix<8x8xf32, "COp"> -> !gpu.mma_matrix<8x8xf32, "COp">
      gpu.subgroup_mma_store_matrix %F, %a[%n, %n] {leadDimension = 8 : index}
        : !gpu.mma_matrix<8x8xf32, "COp">, memref<?x4xf32>
      gpu.barrier
      %16 = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
      gpu.printf "hi %d %f\n", %c, %x : i32, f32
      gpu.printf "hi"
      %17 = gpu.all_reduce add %x uniform {} : (f32) -> f32
      %18 = gpu.all_reduce %x {
      ^bb0(%u: f32, %v: f32):
        %y = arith.addf %u, %v : f32
        gpu.yield %y : f32
      } : (f32) -> f32
      %19 = gpu.subgroup_reduce maxnumf %x : (f32) -> f32
      %20 = gpu.subgroup_reduce add %x uniform cluster(size = 4, stride = 2) : (f32) -> f32
      %21 = gpu.subgroup_reduce xor %c cluster(size = 4) : (i32) -> i32
      gpu.return
    }
    gpu.func @helper(%x: f32) -> f32 {
      gpu.return %x : f32
    }
  }
  gpu.module @bare {
  }
  gpu.binary @first [#gpu.object<#rocdl.target, kernels = <>, assembly = "\00\FF">]
  gpu.binary @b <#gpu.select_object<#nvvm.target>> [
    #gpu.object<#nvvm.target, properties = {O = 2 : i32}, kernels = #gpu.kernel_table<[
      #gpu.kernel_metadata<"b", (i32) -> ()>,
      #gpu.kernel_metadata<"a", () -> (), arg_attrs = [], metadata = {x = 1}>]>, bin = "a">,
    #gpu.object<#nvvm.target, "a">, #gpu.object<#nvvm.target, fatbin = "a">]
  func.func @host(%n: index, %x: f32, %h: memref<?x4xf32>, %stream: !llvm.ptr) {
    %c = arith.constant 1 : i32
    gpu.set_default_device %c
    %t0 = gpu.wait async
    %a, %t1 = gpu.alloc async [%t0] (%n) : memref<?x4xf32>
    %shared = gpu.alloc host_shared () : memref<4xf32>
    %t2 = gpu.memcpy async [%t1] %a, %h : memref<?x4xf32>, memref<?x4xf32>
    gpu.memcpy %a, %h : memref<?x4xf32>, memref<?x4xf32>
    gpu.memset %a, %x : memref<?x4xf32>, f32
    %t3 = gpu.launch_func async [%t2] @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n)
      dynamic_shared_memory_size %c args(%a : memref<?x4xf32>, %n : index, %x : f32)
    gpu.launch_func <%stream : !llvm.ptr> @b::@f clusters in (%c, %c, %c) blocks in (%c, %c, %c)
      threads in (%c, %c, %c) : i32
    gpu.launch_func @b::@f blocks in (%c, %c, %c) threads in (%c, %c, %c) : i32 args(%x : f32)
    gpu.wait [%t3]
    gpu.wait
    gpu.dealloc %a : memref<?x4xf32>
    %u = memref.cast %h : memref<?x4xf32> to memref<*xf32>
    gpu.host_register %u : memref<*xf32>
    gpu.host_unregister %u : memref<*xf32>
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
        threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) dynamic_shared_memory_size %c
        module(@named) function(@too) workgroup(%w: memref<32xf32, 3>) private(%p: memref<2xf32, 5>) {
      %y = func.call @outer(%x) : (f32) -> f32
      memref.store %y, %h[%tx, %bx] : memref<?x4xf32>
      cf.br ^end(%c : i32)
    ^end(%last: i32):
      gpu.terminator
    }
    %c4 = arith.constant 4 : index
    %t4 = gpu.launch async [%t3] blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
        threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c4, %sz = %c4) {
      gpu.terminator
    }
    gpu.launch clusters(%cx, %cy, %cz) in (%ux = %n, %uy = %c4, %uz = %n)
        blocks(%bx, %by, %bz) in (%gx = %c4, %gy = %c4, %gz = %c4)
        threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
      gpu.printf "%d %d", %cx, %uy : index, index
      gpu.terminator
    }
    return
  }
  func.func @outer(%x: f32) -> f32 {
    %y = func.call @inner(%x) : (f32) -> f32
    return %y : f32
  }
  func.func private @inner(f32) -> f32
}
