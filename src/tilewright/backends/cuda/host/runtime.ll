; What a GPU program's host code calls to launch kernels and to allocate, read and write buffers.
;
; It calls the device's entry points (gpu/entry_points.py). All the state of a call is in its frame,
; whose words runtime.py names and fills in here. A failure is only recorded: Python explains it.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @tw_poll(ptr)

define internal ptr @at(ptr %words, i64 %number) {
  %at = getelementptr i64, ptr %words, i64 %number
  ret ptr %at
}

define internal i64 @word(ptr %words, i64 %number) {
  %at = call ptr @at(ptr %words, i64 %number)
  %word = load i64, ptr %at, align 1
  ret i64 %word
}

define internal ptr @pointer(ptr %words, i64 %number) {
  %at = call ptr @at(ptr %words, i64 %number)
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

define internal i1 @is_set(ptr %words, i64 %number) {
  %word = call i64 @word(ptr %words, i64 %number)
  %is_set = icmp ne i64 %word, 0
  ret i1 %is_set
}

define internal void @set(ptr %words, i64 %number, i64 %value) {
  %at = call ptr @at(ptr %words, i64 %number)
  store i64 %value, ptr %at
  ret void
}

define internal ptr @device(ptr %frame, i64 %number) {
  %table = call ptr @pointer(ptr %frame, i64 $DEVICE)
  %entry = call ptr @pointer(ptr %table, i64 %number)
  ret ptr %entry
}

; Gives 1 if an entry point has refused. The first to do so is recorded.
define internal i32 @outcome(ptr %frame, i64 %request, i32 %status) {
  %has_worked = icmp eq i32 %status, 0
  br i1 %has_worked, label %worked, label %refused
worked:
  ret i32 0
refused:
  %is_later = call i1 @is_set(ptr %frame, i64 $STATUS)
  br i1 %is_later, label %done, label %first
first:
  %wide = sext i32 %status to i64
  call void @set(ptr %frame, i64 $STATUS, i64 %wide)
  call void @set(ptr %frame, i64 $REQUEST, i64 %request)
  br label %done
done:
  ret i32 1
}

define internal i32 @enter_context(ptr %frame) {
  %push = call ptr @device(ptr %frame, i64 $cuCtxPushCurrent)
  %context = call ptr @device(ptr %frame, i64 $CONTEXT)
  %status = call i32 %push(ptr %context)
  %failed = call i32 @outcome(ptr %frame, i64 $cuCtxPushCurrent, i32 %status)
  ret i32 %failed
}

define internal void @leave_context(ptr %frame) {
  %context = alloca ptr
  %pop = call ptr @device(ptr %frame, i64 $cuCtxPopCurrent)
  call i32 %pop(ptr %context)
  ret void
}

; ---- Buffers ----
;
; The frame has a list of the call's blocks. A small one that is freed stays there, as a spare for
; the next buffer of its size. That is safe because all the call's work is on one stream.

%Block = type {ptr, i64, i64, i1}  ; the next, the address, the size, and whether it is spare

define internal void @count_spares(ptr %frame, i64 %change) {
  %before = call i64 @word(ptr %frame, i64 $SPARES)
  %after = add i64 %before, %change
  call void @set(ptr %frame, i64 $SPARES, i64 %after)
  ret void
}

; Frees the block that %link points to, and takes it off the list.
define internal void @give_back(ptr %frame, ptr %link) {
  %node = load ptr, ptr %link
  %block = load %Block, ptr %node
  %next = extractvalue %Block %block, 0
  %address = extractvalue %Block %block, 1
  store ptr %next, ptr %link
  call void @free(ptr %node)
  %release = call ptr @device(ptr %frame, i64 $cuMemFreeAsync)
  %stream = call i64 @word(ptr %frame, i64 $STREAM)
  %status = call i32 %release(i64 %address, i64 %stream)
  call i32 @outcome(ptr %frame, i64 $cuMemFreeAsync, i32 %status)
  ret void
}

define internal void @give_back_all(ptr %frame, i1 %only_spares) {
entry:
  %head = call ptr @at(ptr %frame, i64 $ALLOCATIONS)
  br label %next
next:
  %link = phi ptr [%head, %entry], [%link, %drop], [%node, %look]
  %node = load ptr, ptr %link
  %is_end = icmp eq ptr %node, null
  br i1 %is_end, label %done, label %look
look:
  %block = load %Block, ptr %node
  %is_spare = extractvalue %Block %block, 3
  %goes = select i1 %only_spares, i1 %is_spare, i1 true
  br i1 %goes, label %drop, label %next
drop:
  call void @give_back(ptr %frame, ptr %link)
  br label %next
done:
  call void @set(ptr %frame, i64 $SPARES, i64 0)
  ret void
}

; Gives 0 if there is no such memory. Any other refusal is recorded too.
define internal i64 @obtain(ptr %frame, i64 %size) {
entry:
  %result = alloca i64
  store i64 0, ptr %result
  %allocate = call ptr @device(ptr %frame, i64 $cuMemAllocAsync)
  %stream = call i64 @word(ptr %frame, i64 $STREAM)
  %first = call i32 %allocate(ptr %result, i64 %size, i64 %stream)
  %is_short = icmp eq i32 %first, $OUT_OF_MEMORY
  %is_captured = call i1 @is_set(ptr %frame, i64 $IS_CAPTURED)
  %may_wait = xor i1 %is_captured, true
  %tries_again = and i1 %is_short, %may_wait
  br i1 %tries_again, label %again, label %judge
again:
  call void @give_back_all(ptr %frame, i1 true)
  %reclaim = call ptr @device(ptr %frame, i64 $reclaim)
  call void %reclaim(i64 %stream)
  %second = call i32 %allocate(ptr %result, i64 %size, i64 %stream)
  br label %judge
judge:
  %status = phi i32 [%first, %entry], [%second, %again]
  %is_still_short = icmp eq i32 %status, $OUT_OF_MEMORY
  %other = select i1 %is_still_short, i32 0, i32 %status
  call i32 @outcome(ptr %frame, i64 $cuMemAllocAsync, i32 %other)
  %address = load i64, ptr %result
  ret i64 %address
}

define ptr @tw_allocate(ptr %frame, i64 %count, i64 %width) {
entry:
  %product = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %count, i64 %width)
  %size = extractvalue {i64, i1} %product, 0
  %overflows = extractvalue {i64, i1} %product, 1
  %is_huge = icmp uge i64 %size, $MOST_BYTES
  %is_hopeless = or i1 %overflows, %is_huge
  br i1 %is_hopeless, label %none, label %possible
possible:
  %head = call ptr @at(ptr %frame, i64 $ALLOCATIONS)
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %empty, label %next
empty:
  %nothing = call ptr @pointer(ptr %frame, i64 $NOTHING)
  ret ptr %nothing
next:
  %link = phi ptr [%head, %possible], [%node, %look]
  %node = load ptr, ptr %link
  %is_end = icmp eq ptr %node, null
  br i1 %is_end, label %new, label %look
look:
  %block = load %Block, ptr %node
  %its_size = extractvalue %Block %block, 2
  %is_spare = extractvalue %Block %block, 3
  %is_alike = icmp eq i64 %its_size, %size
  %serves = and i1 %is_spare, %is_alike
  br i1 %serves, label %reuse, label %next
reuse:
  %taken = insertvalue %Block %block, i1 false, 3
  store %Block %taken, ptr %node
  call void @count_spares(ptr %frame, i64 -1)
  %reused = call ptr @pointer(ptr %node, i64 1)
  ret ptr %reused
new:
  %made = call ptr @malloc(i64 32)
  %has_node = icmp ne ptr %made, null
  br i1 %has_node, label %ask, label %none
ask:
  %address = call i64 @obtain(ptr %frame, i64 %size)
  %has_memory = icmp ne i64 %address, 0
  br i1 %has_memory, label %list, label %unlisted
list:
  %former = load ptr, ptr %head
  %linked = insertvalue %Block zeroinitializer, ptr %former, 0
  %placed = insertvalue %Block %linked, i64 %address, 1
  %sized = insertvalue %Block %placed, i64 %size, 2
  store %Block %sized, ptr %made
  store ptr %made, ptr %head
  %buffer = inttoptr i64 %address to ptr
  ret ptr %buffer
unlisted:
  call void @free(ptr %made)
  br label %none
none:
  ret ptr null
}

; An empty buffer is in no block.
define void @tw_release(ptr %frame, ptr %buffer) {
entry:
  %head = call ptr @at(ptr %frame, i64 $ALLOCATIONS)
  br label %next
next:
  %link = phi ptr [%head, %entry], [%node, %look]
  %node = load ptr, ptr %link
  %is_end = icmp eq ptr %node, null
  br i1 %is_end, label %done, label %look
look:
  %address = call ptr @pointer(ptr %node, i64 1)
  %is_it = icmp eq ptr %address, %buffer
  br i1 %is_it, label %found, label %next
found:
  %block = load %Block, ptr %node
  %size = extractvalue %Block %block, 2
  %table = call ptr @pointer(ptr %frame, i64 $DEVICE)
  %largest = call i64 @word(ptr %table, i64 $LARGEST_SPARE)
  %is_small = icmp ule i64 %size, %largest
  %spares = call i64 @word(ptr %frame, i64 $SPARES)
  %has_room = icmp slt i64 %spares, $MOST_SPARES
  %stays = and i1 %is_small, %has_room
  br i1 %stays, label %keep, label %drop
keep:
  %spare = insertvalue %Block %block, i1 true, 3
  store %Block %spare, ptr %node
  call void @count_spares(ptr %frame, i64 1)
  br label %done
drop:
  call void @give_back(ptr %frame, ptr %link)
  br label %done
done:
  ret void
}

; ---- Single elements, and the record of a kernel's fault ----

define internal i32 @fill(ptr %frame, i64 %request, ptr %target, i32 %value, i64 %count) {
  %memset = call ptr @device(ptr %frame, i64 %request)
  %stream = call i64 @word(ptr %frame, i64 $STREAM)
  %status = call i32 %memset(ptr %target, i32 %value, i64 %count, i64 %stream)
  %failed = call i32 @outcome(ptr %frame, i64 %request, i32 %status)
  ret i32 %failed
}

; By fills, which carry their value with them. So nothing waits, and a graph can hold them.
define i32 @tw_write(ptr %frame, ptr %target, ptr %source, i64 %size) {
entry:
  %address = ptrtoint ptr %target to i64
  %either = or i64 %address, %size
  %odd = and i64 %either, 3
  %has_words = icmp eq i64 %odd, 0
  %step = select i1 %has_words, i64 4, i64 1
  %request = select i1 %has_words, i64 $cuMemsetD32Async, i64 $cuMemsetD8Async
  %piece = alloca i32
  store i32 0, ptr %piece
  br label %next
next:
  %offset = phi i64 [0, %entry], [%onwards, %store]
  %is_done = icmp uge i64 %offset, %size
  br i1 %is_done, label %done, label %store
store:
  %from = getelementptr i8, ptr %source, i64 %offset
  %to = getelementptr i8, ptr %target, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %piece, ptr %from, i64 %step, i1 false)
  %value = load i32, ptr %piece
  %failed = call i32 @fill(ptr %frame, i64 %request, ptr %to, i32 %value, i64 1)
  %onwards = add i64 %offset, %step
  %has_worked = icmp eq i32 %failed, 0
  br i1 %has_worked, label %next, label %done
done:
  %result = phi i32 [0, %next], [1, %store]
  ret i32 %result
}

define internal i32 @fetch(ptr %frame, ptr %target, ptr %source, i64 %size) {
  %copy = call ptr @device(ptr %frame, i64 $cuMemcpyDtoHAsync)
  %wait = call ptr @device(ptr %frame, i64 $cuStreamSynchronize)
  %stream = call i64 @word(ptr %frame, i64 $STREAM)
  %copied = call i32 %copy(ptr %target, ptr %source, i64 %size, i64 %stream)
  %not_copied = call i32 @outcome(ptr %frame, i64 $cuMemcpyDtoHAsync, i32 %copied)
  %waited = call i32 %wait(i64 %stream)
  %not_waited = call i32 @outcome(ptr %frame, i64 $cuStreamSynchronize, i32 %waited)
  %failed = or i32 %not_copied, %not_waited
  ret i32 %failed
}

; Gives 1 if a kernel has recorded a fault. It waits only if one that can has run since it last did.
define i32 @tw_check(ptr %frame) {
  %may_have_failed = call i1 @is_set(ptr %frame, i64 $IS_UNCHECKED)
  br i1 %may_have_failed, label %look, label %judge
look:
  call void @set(ptr %frame, i64 $IS_UNCHECKED, i64 0)
  %copy = call ptr @at(ptr %frame, i64 $RECORDED)
  %record = call ptr @pointer(ptr %frame, i64 $RECORD)
  call i32 @fetch(ptr %frame, ptr %copy, ptr %record, i64 $RECORD_BYTES)
  br label %judge
judge:
  %has_fault = call i1 @is_set(ptr %frame, i64 $RECORDED)
  %was_refused = call i1 @is_set(ptr %frame, i64 $STATUS)
  %has_failed = or i1 %has_fault, %was_refused
  %failed = zext i1 %has_failed to i32
  ret i32 %failed
}

define i32 @tw_read(ptr %frame, ptr %target, ptr %source, i64 %size) {
  %earlier = call i32 @tw_check(ptr %frame)
  %is_well = icmp eq i32 %earlier, 0
  br i1 %is_well, label %read, label %failed
read:
  %result = call i32 @fetch(ptr %frame, ptr %target, ptr %source, i64 %size)
  ret i32 %result
failed:
  ret i32 1
}

; Before the launch of a kernel that can fault. Nobody could read the record of a graph's run, so
; there its address stays 0. A kernel that faults then ends CUDA's work, as PyTorch's asserts do.
define internal i32 @open_record(ptr %frame) {
  %is_captured = call i1 @is_set(ptr %frame, i64 $IS_CAPTURED)
  br i1 %is_captured, label %done, label %direct
direct:
  %is_open = call i1 @is_set(ptr %frame, i64 $RECORD)
  br i1 %is_open, label %open, label %new
new:
  %record = call ptr @tw_allocate(ptr %frame, i64 $RECORD_BYTES, i64 1)
  %is_missing = icmp eq ptr %record, null
  br i1 %is_missing, label %short, label %clear
short:
  %failure = call i32 @outcome(ptr %frame, i64 $cuMemAllocAsync, i32 $OUT_OF_MEMORY)
  ret i32 %failure
clear:
  %slot = call ptr @at(ptr %frame, i64 $RECORD)
  store ptr %record, ptr %slot
  %failed = call i32 @fill(ptr %frame, i64 $cuMemsetD8Async, ptr %record, i32 0, i64 $RECORD_BYTES)
  %is_clear = icmp eq i32 %failed, 0
  br i1 %is_clear, label %open, label %unclear
unclear:
  ret i32 1
open:
  call void @set(ptr %frame, i64 $IS_UNCHECKED, i64 1)
  br label %done
done:
  ret i32 0
}

; ---- Launches ----

; From the description of gpu/tensor_maps.py.
define internal i32 @encode(ptr %frame, ptr %map, ptr %description) {
  %words = alloca <16 x i64>, align 8
  %box = alloca <5 x i32>
  %steps = alloca <5 x i32>
  %all = load <16 x i64>, ptr %description, align 1
  store <16 x i64> %all, ptr %words, align 8
  %wide_box = shufflevector <16 x i64> %all, <16 x i64> poison,
      <5 x i32> <i32 11, i32 12, i32 13, i32 14, i32 15>
  %narrow_box = trunc <5 x i64> %wide_box to <5 x i32>
  store <5 x i32> %narrow_box, ptr %box
  store <5 x i32> splat (i32 1), ptr %steps
  %address = call i64 @word(ptr %words, i64 0)
  %wide_form = call i64 @word(ptr %words, i64 1)
  %form = trunc i64 %wide_form to i32
  %rank = and i32 %form, 255
  %shifted = lshr i32 %form, 9
  %type = and i32 %shifted, 127  ; half the width is the number of the unsigned type
  %swizzle_32s = lshr i32 %form, 21
  %swizzle_128s = lshr i32 %form, 23
  %swizzle = sub i32 %swizzle_32s, %swizzle_128s  ; 0, 32, 64 and 128 are numbered 0 to 3
  %sizes = call ptr @at(ptr %words, i64 2)
  %strides = call ptr @at(ptr %words, i64 7)
  %encode = call ptr @device(ptr %frame, i64 $cuTensorMapEncodeTiled)
  %status = call i32 %encode(ptr %map, i32 %type, i32 %rank, i64 %address, ptr %sizes,
      ptr %strides, ptr %box, ptr %steps, i32 0, i32 %swizzle, i32 $L2_PROMOTION, i32 0)
  %failed = call i32 @outcome(ptr %frame, i64 $cuTensorMapEncodeTiled, i32 %status)
  ret i32 %failed
}

; %table has the launch's sizes and its parameters. runtime.py describes %site.
define internal i32 @launch(ptr %frame, ptr %site, ptr %table) {
entry:
  %sizes = load <7 x i64>, ptr %table, align 1
  %are_large = icmp ugt <7 x i64> %sizes, splat (i64 2147483647)
  %is_invalid = call i1 @llvm.vector.reduce.or.v7i1(<7 x i1> %are_large)
  br i1 %is_invalid, label %invalid, label %valid
invalid:
  %refusal = call i32 @outcome(ptr %frame, i64 $cuLaunchKernel, i32 $INVALID_VALUE)
  ret i32 %refusal
valid:
  %counts = load <6 x i64>, ptr %table, align 1
  %are_zero = icmp eq <6 x i64> %counts, zeroinitializer
  %is_empty = call i1 @llvm.vector.reduce.or.v6i1(<6 x i1> %are_zero)
  br i1 %is_empty, label %skipped, label %wanted
skipped:
  ret i32 0
wanted:
  %can_fault = call i1 @is_set(ptr %site, i64 1)
  br i1 %can_fault, label %watched, label %gather
watched:
  %not_open = call i32 @open_record(ptr %frame)
  %is_open = icmp eq i32 %not_open, 0
  br i1 %is_open, label %gather, label %failed
gather:
  %count = call i64 @word(ptr %site, i64 2)
  %with_record = add i64 %count, 1
  %parameters = alloca ptr, i64 %with_record
  %offsets = call ptr @at(ptr %site, i64 3)
  br label %next
next:
  %i = phi i64 [0, %gather], [%following, %store]
  %slot = getelementptr ptr, ptr %parameters, i64 %i
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %queue, label %parameter
parameter:
  %signed = call i64 @word(ptr %offsets, i64 %i)
  %offset = call i64 @llvm.abs.i64(i64 %signed, i1 false)
  %given = getelementptr i8, ptr %table, i64 %offset
  %is_map = icmp slt i64 %signed, 0
  br i1 %is_map, label %tensor_map, label %store
tensor_map:
  %map = alloca [128 x i8], align 128
  %not_encoded = call i32 @encode(ptr %frame, ptr %map, ptr %given)
  %is_encoded = icmp eq i32 %not_encoded, 0
  br i1 %is_encoded, label %store, label %failed
store:
  %value = phi ptr [%given, %parameter], [%map, %tensor_map]
  store ptr %value, ptr %slot
  %following = add i64 %i, 1
  br label %next
queue:
  %record = call ptr @at(ptr %frame, i64 $RECORD)  ; it is read only if the kernel takes it
  store ptr %record, ptr %slot
  %narrow = trunc <7 x i64> %sizes to <7 x i32>
  %gx = extractelement <7 x i32> %narrow, i32 0
  %gy = extractelement <7 x i32> %narrow, i32 1
  %gz = extractelement <7 x i32> %narrow, i32 2
  %bx = extractelement <7 x i32> %narrow, i32 3
  %by = extractelement <7 x i32> %narrow, i32 4
  %bz = extractelement <7 x i32> %narrow, i32 5
  %shared = extractelement <7 x i32> %narrow, i32 6
  %kernel = call i64 @word(ptr %site, i64 0)
  %stream = call i64 @word(ptr %frame, i64 $STREAM)
  %launch = call ptr @device(ptr %frame, i64 $cuLaunchKernel)
  %status = call i32 %launch(i64 %kernel, i32 %gx, i32 %gy, i32 %gz, i32 %bx, i32 %by, i32 %bz,
      i32 %shared, i64 %stream, ptr %parameters, ptr null)
  %result = call i32 @outcome(ptr %frame, i64 $cuLaunchKernel, i32 %status)
  ret i32 %result
failed:
  ret i32 1
}

define i32 @tw_launch(ptr %frame, i64 %number, ptr %table) {
  %sites = call ptr @pointer(ptr %frame, i64 $SITES)
  %site = call ptr @pointer(ptr %sites, i64 %number)
  %failed = call i32 @launch(ptr %frame, ptr %site, ptr %table)
  %is_queued = icmp eq i32 %failed, 0
  br i1 %is_queued, label %queued, label %refused
refused:
  %ordinal = add i64 %number, 1
  call void @set(ptr %frame, i64 $SITE, i64 %ordinal)
  %copy = call ptr @at(ptr %frame, i64 $SITE_SIZES)
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %table, i64 56, i1 false)
  ret i32 1
queued:
  ; A launch waits when the driver's queue is full, which a loop's fuel does not count.
  %before = call i64 @word(ptr %frame, i64 $LAUNCHES)
  %launches = add i64 %before, 1
  call void @set(ptr %frame, i64 $LAUNCHES, i64 %launches)
  %phase = urem i64 %launches, $LAUNCHES_BETWEEN_POLLS
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %poll, label %done
poll:
  %stops = call i32 @tw_poll(ptr %frame)
  ret i32 %stops
done:
  ret i32 0
}

; ---- Timing ----
;
; In a timed call the frame has a function that takes a kernel's number and its work, or -1 at its
; start.

define internal void @note_time(ptr %frame, i64 %number, i64 %work) {
  %note = call ptr @pointer(ptr %frame, i64 $PROFILE)
  %is_timed = icmp ne ptr %note, null
  br i1 %is_timed, label %timed, label %done
timed:
  call i32 %note(i64 %number, i64 %work)
  br label %done
done:
  ret void
}

define i64 @tw_start_timing(ptr %frame) {
  call void @note_time(ptr %frame, i64 -1, i64 0)
  ret i64 0
}

define void @tw_stop_timing(ptr %frame, i64 %number, i64 %start, i64 %work) {
  call void @note_time(ptr %frame, i64 %number, i64 %work)
  ret void
}

; ---- A whole call ----

; Gives 0, or 1 after any failure. Blocks that hold results are left for `tw_finish`.
define i32 @tw_call(ptr %frame) {
  %outside = call i32 @enter_context(ptr %frame)
  %is_inside = icmp eq i32 %outside, 0
  br i1 %is_inside, label %run, label %failed
run:
  %program = call ptr @pointer(ptr %frame, i64 $PROGRAM)
  %stopped = call i32 %program(ptr %frame)
  %faulted = call i32 @tw_check(ptr %frame)
  %returns_blocks = call i1 @is_set(ptr %frame, i64 $RETURNS_BLOCKS)
  call void @give_back_all(ptr %frame, i1 %returns_blocks)
  call void @leave_context(ptr %frame)
  %was_refused = call i1 @is_set(ptr %frame, i64 $STATUS)
  %refused = zext i1 %was_refused to i32
  %either = or i32 %stopped, %faulted
  %result = or i32 %either, %refused
  ret i32 %result
failed:
  ret i32 1
}

define void @tw_finish(ptr %frame) {
  %outside = call i32 @enter_context(ptr %frame)
  call void @give_back_all(ptr %frame, i1 false)
  %is_inside = icmp eq i32 %outside, 0
  br i1 %is_inside, label %leave, label %done
leave:
  call void @leave_context(ptr %frame)
  br label %done
done:
  ret void
}
