; Loads the file of weights that was written with this object. See weight_file.py.
;
; The file is read and not mapped, so that nothing done to it later can reach a running program.

declare ptr @fopen(ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @fgetc(ptr)
declare i32 @ferror(ptr)
declare i32 @fclose(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @madvise(ptr, i64, i32)
declare i32 @munmap(ptr, i64)

%Call = type {i32, [$ERROR_BYTES x i8]}

@tw.weights = global ptr null
@weights.mode = private constant [4 x i8] c"rbe\00"
$STRINGS

define i32 @export.loader(ptr %call, ptr %path) {
entry:
  %unnamed = icmp eq ptr %path, null
  br i1 %unnamed, label %refuse, label %open
refuse:
  call void @weights.say(ptr %call, ptr @weights.null, ptr null)
  ret i32 $BAD_ARGUMENT
open:
  %file = call ptr @fopen(ptr %path, ptr @weights.mode)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unopened, label %read
unopened:
  call void @weights.say(ptr %call, ptr @weights.unreadable, ptr %path)
  ret i32 $BAD_WEIGHTS
read:
  %fault = call ptr @weights.read(ptr %file)
  %flag = call i32 @ferror(ptr %file)
  %failed = icmp ne i32 %flag, 0
  %cause = select i1 %failed, ptr @weights.unreadable, ptr %fault
  %good = icmp eq ptr %fault, null
  %nothing = getelementptr i8, ptr @weights.mode, i64 3
  %message = select i1 %good, ptr %nothing, ptr %cause
  call void @weights.say(ptr %call, ptr %message, ptr %path)
  call i32 @fclose(ptr %file)
  %status = select i1 %good, i32 $OK, i32 $BAD_WEIGHTS
  ret i32 %status
}

define internal void @weights.say(ptr %call, ptr %format, ptr %path) {
entry:
  %absent = icmp eq ptr %call, null
  br i1 %absent, label %done, label %explain
explain:
  %error = getelementptr %Call, ptr %call, i64 0, i32 1
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %error, i64 $ERROR_BYTES, ptr %format, ptr %path)
  br label %done
done:
  ret void
}

; Gives null, or the format of what is wrong. Of several loads that succeed, the first is kept.
define internal ptr @weights.read(ptr %file) {
entry:
  %mark = alloca [$MARK_BYTES x i8]
  store [$MARK_BYTES x i8] zeroinitializer, ptr %mark
  %head = call i64 @fread(ptr %mark, i64 1, i64 $MARK_BYTES, ptr %file)
  %kind = call i32 @memcmp(ptr %mark, ptr @weights.mark, i64 $MAGIC_BYTES)
  %owner = call i32 @memcmp(ptr %mark, ptr @weights.mark, i64 $MARK_BYTES)
  %ours = icmp eq i32 %owner, 0
  br i1 %ours, label %allocate, label %stranger
stranger:
  %whole = icmp eq i64 %head, $MARK_BYTES
  %kin = select i1 %whole, ptr @weights.other, ptr @weights.short
  %foreign = icmp ne i32 %kind, 0
  %whose = select i1 %foreign, ptr @weights.foreign, ptr %kin
  ret ptr %whose
allocate:
  ; PROT_READ | PROT_WRITE, and MAP_PRIVATE | MAP_ANONYMOUS
  %room = call ptr @mmap(ptr null, i64 $ROOM, i32 3, i32 34, i32 -1, i64 0)
  %none = icmp eq ptr %room, inttoptr (i64 -1 to ptr)
  br i1 %none, label %short_of_memory, label %fill
short_of_memory:
  ret ptr @weights.memory
fill:
  call i32 @madvise(ptr %room, i64 $ROOM, i32 14)  ; MADV_HUGEPAGE
  %base = getelementptr i8, ptr %room, i64 $ZEROS
  %count = call i64 @fread(ptr %base, i64 1, i64 $SIZE, ptr %file)
  %complete = icmp eq i64 %count, $SIZE
  br i1 %complete, label %check, label %release
check:
  %next = call i32 @fgetc(ptr %file)
  %ended = icmp eq i32 %next, -1
  %summed = call i1 @weights.have_their_sums(ptr %base)
  %intact = and i1 %ended, %summed
  br i1 %intact, label %publish, label %release
publish:
  %swap = cmpxchg ptr @tw.weights, ptr null, ptr %base acq_rel acquire
  %first = extractvalue {ptr, i1} %swap, 1
  br i1 %first, label %kept, label %release
kept:
  ret ptr null
release:
  %fault = phi ptr [@weights.short, %fill], [@weights.damaged, %check], [null, %publish]
  call i32 @munmap(ptr %room, i64 $ROOM)
  ret ptr %fault
}

define internal i1 @weights.have_their_sums(ptr %base) {
entry:
  br label %test
test:
  %offset = phi i64 [0, %entry], [%offset.next, %add]
  %first = phi i64 [0, %entry], [%first.next, %add]
  %second = phi i64 [0, %entry], [%second.next, %add]
  %more = icmp ult i64 %offset, $SIZE
  br i1 %more, label %add, label %done
add:
  %at = getelementptr i8, ptr %base, i64 %offset
  %word = load i64, ptr %at
  %first.next = add i64 %first, %word
  %second.next = add i64 %second, %first.next
  %offset.next = add i64 %offset, 8
  br label %test
done:
  %first.right = icmp eq i64 %first, $FIRST_SUM
  %second.right = icmp eq i64 %second, $SECOND_SUM
  %right = and i1 %first.right, %second.right
  ret i1 %right
}
