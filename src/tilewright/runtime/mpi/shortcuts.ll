; The common collectives on dense arrays, for compiled code to call with no Python in between.
;
; Each makes the very MPI calls that its namesake in routines.py makes, because another rank may be
; running that one. So it declines before its first call or not at all. It takes a record, whose
; fields are those of `_Record` in shortcuts.py, and the table of a `Collective`. It gives 0 if it
; has done the work.
;
; A handle is an int in MPICH and a pointer in Open MPI. Either is passed in a 64-bit word, which
; is right only in a register. So no function of more than eight arguments is called.

declare i32 @mpi_Allreduce(i64, ptr, i32, i64, i64, i64)
declare i32 @mpi_Allgather(ptr, i32, i64, ptr, i32, i64, i64)
declare i32 @mpi_Allgatherv(ptr, i32, i64, ptr, ptr, ptr, i64, i64)
declare i32 @mpi_Reduce_scatter(ptr, ptr, ptr, i64, i64, i64)
declare i32 @mpi_Irecv(ptr, i32, i64, i32, i32, i64, ptr)
declare i32 @mpi_Send(ptr, i32, i64, i32, i32, i64)
declare i32 @mpi_Wait(ptr, ptr)

define internal i64 @word(ptr %words, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %number
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @pointer(ptr %words, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %number
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

; The group's communicator, or 0 until routines.py has made it.
define internal i64 @group(ptr %record) alwaysinline {
  %cell = call ptr @pointer(ptr %record, i64 $group)
  %handle = load i64, ptr %cell
  ret i64 %handle
}

; Leaves an error's code in the record.
define internal i32 @finish(ptr %record, i32 %code) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 $failure
  %wide = sext i32 %code to i64
  store i64 %wide, ptr %at
  ret i32 %code
}

; What follows an array in the table.
define internal ptr @after(ptr %record, ptr %array) alwaysinline {
  %rank = call i64 @word(ptr %record, i64 $rank)
  %both = shl i64 %rank, 1
  %slots = add i64 %both, 1
  %next = getelementptr i64, ptr %array, i64 %slots
  ret ptr %next
}

; The product of an array's sizes from dimension %first on, or -1 if the array is not row-major.
define internal i64 @elements(ptr %record, ptr %array, i64 %first) {
entry:
  %rank = call i64 @word(ptr %record, i64 $rank)
  %strides = getelementptr i64, ptr %array, i64 %rank
  br label %head
head:
  %left = phi i64 [%rank, %entry], [%dim, %step]
  %inner = phi i64 [1, %entry], [%product, %step]
  %more = icmp sgt i64 %left, %first
  br i1 %more, label %step, label %done
step:
  %dim = sub i64 %left, 1
  %size = call i64 @word(ptr %array, i64 %left)
  %stride = call i64 @word(ptr %strides, i64 %left)
  %product = mul i64 %inner, %size
  %follows = icmp eq i64 %stride, %inner
  %is.short = icmp sle i64 %size, 1
  %is.dense = or i1 %follows, %is.short
  br i1 %is.dense, label %head, label %strided
done:
  ret i64 %inner
strided:
  ret i64 -1
}

; Whether the group exists, %part is row-major, and %whole is one message in which the ranks' parts
; along %dim follow each other.
define internal i1 @in_one_piece(ptr %record, ptr %whole, ptr %part, i64 %dim) {
  %group = call i64 @group(ptr %record)
  %all = call i64 @elements(ptr %record, ptr %whole, i64 0)
  %inner = call i64 @elements(ptr %record, ptr %whole, i64 %dim)
  %mine = call i64 @elements(ptr %record, ptr %part, i64 0)
  %width = call i64 @word(ptr %record, i64 $width)
  %most = call i64 @word(ptr %record, i64 $max_count)
  %bytes = mul i64 %all, %width
  %exists = icmp ne i64 %group, 0
  %has.elements = icmp sgt i64 %all, 0
  %fits = icmp sle i64 %bytes, %most
  %is.outermost = icmp eq i64 %all, %inner
  %is.dense = icmp sge i64 %mine, 0
  %a = and i1 %exists, %has.elements
  %b = and i1 %a, %fits
  %c = and i1 %b, %is.outermost
  %d = and i1 %c, %is.dense
  ret i1 %d
}

; Sends elements to the other rank of two, and receives some from it.
define internal i32 @trade(ptr %record, ptr %out, i64 %sent, ptr %in, i64 %received) {
entry:
  %request = alloca i64
  %status = alloca [16 x i64]  ; more than any MPI's
  %group = call i64 @group(ptr %record)
  %type = call i64 @word(ptr %record, i64 $datatype)
  %position = call i64 @word(ptr %record, i64 $position)
  %me = trunc i64 %position to i32
  %peer = xor i32 %me, 1
  %n.out = trunc i64 %sent to i32
  %n.in = trunc i64 %received to i32
  %posted = call i32 @mpi_Irecv(ptr %in, i32 %n.in, i64 %type, i32 %peer, i32 $TAG, i64 %group, ptr %request)
  %is.posted = icmp eq i32 %posted, 0
  br i1 %is.posted, label %send, label %failed
send:
  %gone = call i32 @mpi_Send(ptr %out, i32 %n.out, i64 %type, i32 %peer, i32 $TAG, i64 %group)
  %come = call i32 @mpi_Wait(ptr %request, ptr %status)
  %is.gone = icmp eq i32 %gone, 0
  %code = select i1 %is.gone, i32 %come, i32 %gone
  ret i32 %code
failed:
  ret i32 %posted
}

; %sum may be either operand.
define internal void @add(ptr %first, ptr %second, ptr %sum, i64 %count) noinline {
entry:
  %in.vectors = and i64 %count, -16
  br label %vectors
vectors:
  %i = phi i64 [0, %entry], [%next.i, %vector]
  %has.vector = icmp slt i64 %i, %in.vectors
  br i1 %has.vector, label %vector, label %scalars
vector:
  %as.at = getelementptr float, ptr %first, i64 %i
  %bs.at = getelementptr float, ptr %second, i64 %i
  %cs.at = getelementptr float, ptr %sum, i64 %i
  %as = load <16 x float>, ptr %as.at, align 4
  %bs = load <16 x float>, ptr %bs.at, align 4
  %cs = fadd <16 x float> %as, %bs
  store <16 x float> %cs, ptr %cs.at, align 4
  %next.i = add i64 %i, 16
  br label %vectors
scalars:
  %j = phi i64 [%i, %vectors], [%next.j, %scalar]
  %has.scalar = icmp slt i64 %j, %count
  br i1 %has.scalar, label %scalar, label %done
scalar:
  %a.at = getelementptr float, ptr %first, i64 %j
  %b.at = getelementptr float, ptr %second, i64 %j
  %c.at = getelementptr float, ptr %sum, i64 %j
  %a = load float, ptr %a.at
  %b = load float, ptr %b.at
  %c = fadd float %a, %b
  store float %c, ptr %c.at
  %next.j = add i64 %j, 1
  br label %scalars
done:
  ret void
}

define i32 @all_reduce(ptr %record, ptr %table) {
entry:
  %group = call i64 @group(ptr %record)
  %dest = load ptr, ptr %table
  %count = call i64 @elements(ptr %record, ptr %table, i64 0)
  %most = call i64 @word(ptr %record, i64 $max_count)
  %exists = icmp ne i64 %group, 0
  %has.elements = icmp sgt i64 %count, 0
  %fits = icmp sle i64 %count, %most
  %a = and i1 %exists, %has.elements
  %takes = and i1 %a, %fits
  br i1 %takes, label %choose, label %decline
choose:
  %flag = call i64 @word(ptr %record, i64 $trades)
  %may.trade = icmp ne i64 %flag, 0
  %is.short = icmp sle i64 %count, $MOST_TRADED
  %trades = and i1 %may.trade, %is.short
  br i1 %trades, label %pair, label %many
many:
  %in.place = call i64 @word(ptr %record, i64 $in_place)
  %type = call i64 @word(ptr %record, i64 $datatype)
  %operation = call i64 @word(ptr %record, i64 $operation)
  %n = trunc i64 %count to i32
  %reduced = call i32 @mpi_Allreduce(i64 %in.place, ptr %dest, i32 %n, i64 %type, i64 %operation, i64 %group)
  br label %done
pair:
  %scratch = call ptr @pointer(ptr %record, i64 $scratch)
  %traded = call i32 @trade(ptr %record, ptr %dest, i64 %count, ptr %scratch, i64 %count)
  %is.traded = icmp eq i32 %traded, 0
  br i1 %is.traded, label %combine, label %done
combine:
  %position = call i64 @word(ptr %record, i64 $position)
  %is.first = icmp eq i64 %position, 0
  %first = select i1 %is.first, ptr %dest, ptr %scratch
  %second = select i1 %is.first, ptr %scratch, ptr %dest
  call void @add(ptr %first, ptr %second, ptr %dest, i64 %count)
  br label %done
done:
  %code = phi i32 [%reduced, %many], [%traded, %pair], [0, %combine]
  %status = call i32 @finish(ptr %record, i32 %code)
  ret i32 %status
decline:
  ret i32 1
}

define i32 @all_gather(ptr %record, ptr %table) {
entry:
  %source = call ptr @after(ptr %record, ptr %table)
  %numbers = call ptr @after(ptr %record, ptr %source)
  %dim = load i64, ptr %numbers
  %takes = call i1 @in_one_piece(ptr %record, ptr %table, ptr %source, i64 %dim)
  br i1 %takes, label %choose, label %decline
choose:
  %group = call i64 @group(ptr %record)
  %size = call i64 @word(ptr %record, i64 $size)
  %width = call i64 @word(ptr %record, i64 $width)
  %byte = call i64 @word(ptr %record, i64 $byte)
  %to = load ptr, ptr %table
  %from = load ptr, ptr %source
  %next.dim = add i64 %dim, 1
  %whole = call i64 @word(ptr %table, i64 %next.dim)
  %length.at = getelementptr i64, ptr %source, i64 %next.dim
  %length = load i64, ptr %length.at
  %row = call i64 @elements(ptr %record, ptr %table, i64 %next.dim)
  %row.bytes = mul i64 %row, %width
  %elements = call i64 @elements(ptr %record, ptr %source, i64 0)
  %bytes = mul i64 %elements, %width
  %n = trunc i64 %bytes to i32
  %flag = call i64 @word(ptr %numbers, i64 1)
  %is.uneven = icmp ne i64 %flag, 0
  br i1 %is.uneven, label %ask, label %even
even:
  %even.total = mul i64 %length, %size
  %even.fills = icmp eq i64 %even.total, %whole
  br i1 %even.fills, label %gather, label %done
gather:
  %gathered = call i32 @mpi_Allgather(ptr %from, i32 %n, i64 %byte, ptr %to, i32 %n, i64 %byte, i64 %group)
  br label %done
ask:
  %int64 = call i64 @word(ptr %record, i64 $int64)
  %lengths = call ptr @pointer(ptr %record, i64 $scratch)
  %counts = getelementptr i64, ptr %lengths, i64 %size
  %starts = getelementptr i32, ptr %counts, i64 %size
  %asked = call i32 @mpi_Allgather(ptr %length.at, i32 1, i64 %int64, ptr %lengths, i32 1, i64 %int64, i64 %group)
  %is.asked = icmp eq i32 %asked, 0
  br i1 %is.asked, label %place, label %done
place:
  %peer = phi i64 [0, %ask], [%next.peer, %place]
  %before = phi i64 [0, %ask], [%total, %place]
  %theirs = call i64 @word(ptr %lengths, i64 %peer)
  call void @set_product(ptr %counts, i64 %peer, i64 %theirs, i64 %row.bytes)
  call void @set_product(ptr %starts, i64 %peer, i64 %before, i64 %row.bytes)
  %total = add i64 %before, %theirs
  %next.peer = add i64 %peer, 1
  %has.more = icmp slt i64 %next.peer, %size
  br i1 %has.more, label %place, label %placed
placed:
  %fills = icmp eq i64 %total, %whole
  br i1 %fills, label %gather.uneven, label %done
gather.uneven:
  %joined = call i32 @mpi_Allgatherv(ptr %from, i32 %n, i64 %byte, ptr %to, ptr %counts, ptr %starts, i64 %byte, i64 %group)
  br label %done
done:
  %code = phi i32 [$SIZES_DIFFER, %even], [%gathered, %gather], [%asked, %ask], [$SIZES_DIFFER, %placed], [%joined, %gather.uneven]
  %status = call i32 @finish(ptr %record, i32 %code)
  ret i32 %status
decline:
  ret i32 1
}

define internal void @set_product(ptr %ints, i64 %number, i64 %a, i64 %b) alwaysinline {
  %product = mul i64 %a, %b
  %narrow = trunc i64 %product to i32
  %at = getelementptr i32, ptr %ints, i64 %number
  store i32 %narrow, ptr %at
  ret void
}

; Along one grid axis the last ranks take the remainder. Along several there must be none.
define i32 @reduce_scatter(ptr %record, ptr %table) {
entry:
  %source = call ptr @after(ptr %record, ptr %table)
  %numbers = call ptr @after(ptr %record, ptr %source)
  %dim = load i64, ptr %numbers
  %next.dim = add i64 %dim, 1
  %whole = call i64 @word(ptr %source, i64 %next.dim)
  %size = call i64 @word(ptr %record, i64 $size)
  %axes = call i64 @word(ptr %record, i64 $axes)
  %short = udiv i64 %whole, %size
  %extra = urem i64 %whole, %size
  %divides = icmp eq i64 %extra, 0
  %has.one.axis = icmp eq i64 %axes, 1
  %is.simple = or i1 %divides, %has.one.axis
  %is.dense = call i1 @in_one_piece(ptr %record, ptr %source, ptr %table, i64 %dim)
  %takes = and i1 %is.simple, %is.dense
  br i1 %takes, label %choose, label %decline
choose:
  %to = load ptr, ptr %table
  %from = load ptr, ptr %source
  %row = call i64 @elements(ptr %record, ptr %source, i64 %next.dim)
  %flag = call i64 @word(ptr %record, i64 $trades)
  %trades = icmp ne i64 %flag, 0
  br i1 %trades, label %pair, label %many
pair:
  %position = call i64 @word(ptr %record, i64 $position)
  %is.first = icmp eq i64 %position, 0
  %long = add i64 %short, %extra
  %low = mul i64 %short, %row
  %high = mul i64 %long, %row
  %second = getelementptr float, ptr %from, i64 %low
  %mine = select i1 %is.first, ptr %from, ptr %second
  %theirs = select i1 %is.first, ptr %second, ptr %from
  %kept = select i1 %is.first, i64 %low, i64 %high
  %sent = select i1 %is.first, i64 %high, i64 %low
  %traded = call i32 @trade(ptr %record, ptr %theirs, i64 %sent, ptr %to, i64 %kept)
  %is.traded = icmp eq i32 %traded, 0
  br i1 %is.traded, label %combine, label %done
combine:
  call void @add(ptr %mine, ptr %to, ptr %to, i64 %kept)
  br label %done
many:
  %counts = call ptr @pointer(ptr %record, i64 $scratch)
  %first.long = sub i64 %size, %extra
  br label %place
place:
  %peer = phi i64 [0, %many], [%next.peer, %place]
  %is.long = icmp sge i64 %peer, %first.long
  %more = zext i1 %is.long to i64
  %length = add i64 %short, %more
  call void @set_product(ptr %counts, i64 %peer, i64 %length, i64 %row)
  %next.peer = add i64 %peer, 1
  %has.more = icmp slt i64 %next.peer, %size
  br i1 %has.more, label %place, label %scatter
scatter:
  %group = call i64 @group(ptr %record)
  %type = call i64 @word(ptr %record, i64 $datatype)
  %operation = call i64 @word(ptr %record, i64 $operation)
  %scattered = call i32 @mpi_Reduce_scatter(ptr %from, ptr %to, ptr %counts, i64 %type, i64 %operation, i64 %group)
  br label %done
done:
  %code = phi i32 [%traded, %pair], [0, %combine], [%scattered, %scatter]
  %status = call i32 @finish(ptr %record, i32 %code)
  ret i32 %status
decline:
  ret i32 1
}

define i32 @rank(ptr %record, ptr %table) {
  %dest = load ptr, ptr %table
  %rank = call i64 @word(ptr %record, i64 $job_rank)
  store i64 %rank, ptr %dest
  ret i32 0
}
