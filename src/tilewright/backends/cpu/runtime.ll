; The native runtime: errors, timing and the thread pool.
;
; It is LLVM IR so that it needs no C compiler. It calls only the C library and pthreads.
; Each dollar name is filled in before it is compiled: a slot of the frame, or a fact of the system.

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sigfillset(ptr)
declare {i64, i1} @llvm.umul.with.overflow.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
$DECLARE_PAUSE

; ---- Errors ----

; The first fault of a call is the one that is reported.
define void @tw_fail(ptr %frame, i64 %fault, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f) {
  %slot = getelementptr i64, ptr %frame, i64 $FAULT
  %swap = cmpxchg ptr %slot, i64 0, i64 %fault seq_cst seq_cst
  %first = extractvalue {i64, i1} %swap, 1
  br i1 %first, label %record, label %done
record:
  %v0 = insertvalue [6 x i64] poison, i64 %a, 0
  %v1 = insertvalue [6 x i64] %v0, i64 %b, 1
  %v2 = insertvalue [6 x i64] %v1, i64 %c, 2
  %v3 = insertvalue [6 x i64] %v2, i64 %d, 3
  %v4 = insertvalue [6 x i64] %v3, i64 %e, 4
  %v5 = insertvalue [6 x i64] %v4, i64 %f, 5
  %shown = getelementptr i64, ptr %frame, i64 $SHOWN
  store [6 x i64] %v5, ptr %shown
  br label %done
done:
  ret void
}

; ---- Timing ----

define internal i64 @now() {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK_MONOTONIC, ptr %time)
  %both = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %both, 0
  %rest = extractvalue {i64, i64} %both, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %rest
  ret i64 %nanoseconds
}

define i64 @tw_start_timing(ptr %frame) {
  %slot = getelementptr i64, ptr %frame, i64 $PROFILE
  %table = load ptr, ptr %slot
  %off = icmp eq ptr %table, null
  br i1 %off, label %skip, label %read
read:
  %time = call i64 @now()
  ret i64 %time
skip:
  ret i64 0
}

define void @tw_stop_timing(ptr %frame, i64 %kernel, i64 %start, i64 %work) {
  %slot = getelementptr i64, ptr %frame, i64 $PROFILE
  %table = load ptr, ptr %slot
  %off = icmp eq ptr %table, null
  br i1 %off, label %done, label %record
record:
  %time = call i64 @now()
  %elapsed = sub i64 %time, %start
  %launches.at = getelementptr [3 x i64], ptr %table, i64 %kernel, i64 0
  %elapsed.at = getelementptr [3 x i64], ptr %table, i64 %kernel, i64 1
  %work.at = getelementptr [3 x i64], ptr %table, i64 %kernel, i64 2
  atomicrmw add ptr %launches.at, i64 1 monotonic
  atomicrmw add ptr %elapsed.at, i64 %elapsed monotonic
  atomicrmw add ptr %work.at, i64 %work monotonic
  br label %done
done:
  ret void
}

; ---- The thread pool ----
;
; One job runs at a time; a caller that finds the pool taken does its tasks alone. The owner
; publishes the job and opens the gate. Workers enter while it is open, and take tasks. When none is
; left the owner closes the gate and waits only for those inside, so a worker that is slow to wake
; delays nobody.
;
; Thread n starts on the nth range of consecutive tasks, and then helps with the others. So it tends
; to get the same part of an array in one kernel after another, and finds that in its own cache.
;
; The gate is one word: the job's serial number from bit 32 up, whether it is open in bit 31, and
; the number of workers inside below that. Worker n (from 1) serves only jobs for more than n
; threads. It spins for a moment after a job, since the next often follows at once, and then sleeps.

%Job = type {ptr, ptr, ptr, i64}  ; frame, task function, captured values, number of ranges
%Range = type {i64, i64, [14 x i64]}  ; the next task, the end, and room up to the next cache line
%Notice = type {i64, i64, %Job}  ; the gate, the number of threads, and the job: one cache line

@gate = internal global %Notice zeroinitializer, align 128
@ranges = internal global [$RANGES x %Range] zeroinitializer, align 128
@status = internal global i32 0, align 128
@taken = internal global i32 0, align 128
@workers = internal global i64 0
@sleepers = internal global i64 0, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 128
@wake = internal global [16 x i64] zeroinitializer, align 128

; Called once before any job, and again in the child of a fork, which has none of the workers.
define void @tw_reset_pool() {
  store i64 0, ptr @gate
  store i32 0, ptr @taken
  store i32 0, ptr @status
  store i32 0, ptr @buffers.locked
  store ptr null, ptr @spares  ; a fork may have come while their list was being changed
  store i64 0, ptr @spare.bytes
  store i64 0, ptr @workers
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  ret void
}

; Runs tasks until none is left or one has failed: those of the thread's own range, and then the rest
; of each other range.
define internal void @drain(ptr %job, ptr %ranges, ptr %status, i64 %thread) {
entry:
  %all = load %Job, ptr %job
  %frame = extractvalue %Job %all, 0
  %function = extractvalue %Job %all, 1
  %captured = extractvalue %Job %all, 2
  %count = extractvalue %Job %all, 3
  %home = urem i64 %thread, %count
  br label %open
open:
  %number = phi i64 [%home, %entry], [%number.next, %leave]
  %turn.first = phi i64 [0, %entry], [%turn, %leave]
  %next.at = getelementptr %Range, ptr %ranges, i64 %number, i32 0
  %end.at = getelementptr %Range, ptr %ranges, i64 %number, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:  ; a plain load, so that a range that is used up can stay in every core's cache
  %turn = phi i64 [%turn.first, %open], [%turn.next, %poll]
  %next = load atomic i64, ptr %next.at monotonic, align 8
  %state = load atomic i32, ptr %status monotonic, align 4
  %remains = icmp ult i64 %next, %end
  %healthy = icmp eq i32 %state, 0
  %tries = and i1 %remains, %healthy
  br i1 %tries, label %take, label %leave
take:
  %task = atomicrmw add ptr %next.at, i64 1 monotonic
  %exists = icmp ult i64 %task, %end
  br i1 %exists, label %run, label %leave
run:
  %result = call i32 %function(ptr %frame, ptr %captured, i64 %task, i64 %thread)
  %good = icmp eq i32 %result, 0
  br i1 %good, label %poll, label %failed
poll:
  %turn.next = add i64 %turn, 1
  %verdict = call i32 @poll_sometimes(ptr %frame, i64 %turn, i64 4)
  %goes.on = icmp eq i32 %verdict, 0
  br i1 %goes.on, label %look, label %failed
leave:
  %after = add i64 %number, 1
  %wraps = icmp eq i64 %after, %count
  %number.next = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %number.next, %home
  br i1 %round, label %done, label %open
failed:
  store atomic i32 1, ptr %status monotonic, align 4
  br label %done
done:
  ret void
}

; Cuts the tasks into %count ranges, whose lengths differ by at most one.
define internal void @deal(ptr %ranges, i64 %count, i64 %tasks) {
entry:
  %each = udiv i64 %tasks, %count
  %extra = urem i64 %tasks, %count
  br label %cut
cut:
  %number = phi i64 [0, %entry], [%number.next, %cut]
  %start = phi i64 [0, %entry], [%end, %cut]
  %is.longer = icmp ult i64 %number, %extra
  %more = zext i1 %is.longer to i64
  %length = add i64 %each, %more
  %end = add i64 %start, %length
  %next.at = getelementptr %Range, ptr %ranges, i64 %number, i32 0
  %end.at = getelementptr %Range, ptr %ranges, i64 %number, i32 1
  store i64 %start, ptr %next.at
  store i64 %end, ptr %end.at
  %number.next = add i64 %number, 1
  %last = icmp eq i64 %number.next, %count
  br i1 %last, label %done, label %cut
done:
  ret void
}

; One turn of a wait. A long wait now and then lets another thread have the core.
define internal void @relax(i64 %turn) {
  $PAUSE
  %phase = and i64 %turn, 63
  %round = icmp eq i64 %phase, 63
  %long = icmp ugt i64 %turn, 256
  %due = and i1 %round, %long
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Waits for the gate of a job other than %served, and gives its value.
define internal i64 @await_job(i64 %served, i64 %spin.until) {
entry:
  br label %spin
spin:
  %turn = phi i64 [0, %entry], [%turn.next, %idle]
  %gate = load atomic i64, ptr @gate acquire, align 8
  %serial = lshr i64 %gate, 32
  %fresh = icmp ne i64 %serial, %served
  br i1 %fresh, label %found, label %idle
idle:
  call void @relax(i64 %turn)
  %turn.next = add i64 %turn, 1
  %time = call i64 @now()
  %patient = icmp slt i64 %time, %spin.until
  br i1 %patient, label %spin, label %sleep
found:
  ret i64 %gate
sleep:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %look
look:
  %gate.late = load atomic i64, ptr @gate seq_cst, align 8
  %serial.late = lshr i64 %gate.late, 32
  %fresh.late = icmp ne i64 %serial.late, %served
  br i1 %fresh.late, label %woken, label %wait
wait:
  call i32 @pthread_cond_wait(ptr @wake, ptr @mutex)
  br label %look
woken:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret i64 %gate.late
}

define internal ptr @worker(ptr %argument) {
entry:
  %thread = ptrtoint ptr %argument to i64
  %threads.at = getelementptr %Notice, ptr @gate, i64 0, i32 1
  %job.at = getelementptr %Notice, ptr @gate, i64 0, i32 2
  br label %wait
wait:
  %served = phi i64 [-1, %entry], [%serial, %rest], [%served, %enter], [%serial, %unwanted]
  %spin.until = phi i64 [0, %entry], [%deadline, %rest], [%spin.until, %enter], [0, %unwanted]
  %gate = call i64 @await_job(i64 %served, i64 %spin.until)
  %serial = lshr i64 %gate, 32
  %threads = load atomic i64, ptr %threads.at monotonic, align 8
  %wanted = icmp slt i64 %thread, %threads
  br i1 %wanted, label %knock, label %unwanted
unwanted:
  br label %wait
knock:
  %open.bit = and i64 %gate, 2147483648
  %closed = icmp eq i64 %open.bit, 0
  br i1 %closed, label %rest, label %enter
enter:
  %one.more = add i64 %gate, 1
  %swap = cmpxchg ptr @gate, i64 %gate, i64 %one.more acq_rel monotonic
  %inside = extractvalue {i64, i1} %swap, 1
  br i1 %inside, label %work, label %wait
work:
  call void @drain(ptr %job.at, ptr @ranges, ptr @status, i64 %thread)
  atomicrmw sub ptr @gate, i64 1 release
  br label %rest
rest:
  %time = call i64 @now()
  %deadline = add i64 %time, $SPIN_NANOSECONDS
  br label %wait
}

; Starts workers until there are %wanted, or the system refuses. They take no signals.
define internal void @start_workers(i64 %wanted) {
entry:
  %id = alloca i64
  %all = alloca [16 x i64]
  %saved = alloca [16 x i64]
  call i32 @sigfillset(ptr %all)
  call i32 @pthread_sigmask(i32 $SIG_SETMASK, ptr %all, ptr %saved)
  br label %look
look:
  %have = load i64, ptr @workers
  %enough = icmp sge i64 %have, %wanted
  br i1 %enough, label %done, label %start
start:
  %number = add i64 %have, 1
  %argument = inttoptr i64 %number to ptr
  %error = call i32 @pthread_create(ptr %id, ptr null, ptr @worker, ptr %argument)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %count, label %done
count:
  %handle = load i64, ptr %id
  call i32 @pthread_detach(i64 %handle)
  store i64 %number, ptr @workers
  br label %look
done:
  call i32 @pthread_sigmask(i32 $SIG_SETMASK, ptr %saved, ptr null)
  ret void
}

define i32 @tw_parallel(ptr %frame, ptr %function, ptr %captured, i64 %tasks, i64 %limit) {
entry:
  %own.job = alloca %Job
  %own.range = alloca %Range
  %own.status = alloca i32
  %j0 = insertvalue %Job poison, ptr %frame, 0
  %j1 = insertvalue %Job %j0, ptr %function, 1
  %j2 = insertvalue %Job %j1, ptr %captured, 2
  %threads = call i64 @llvm.smin.i64(i64 %tasks, i64 %limit)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %claim, label %alone
claim:
  %swap = cmpxchg ptr @taken, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {i32, i1} %swap, 1
  br i1 %claimed, label %staff, label %alone
alone:
  %lone.job = insertvalue %Job %j2, i64 1, 3
  store %Job %lone.job, ptr %own.job
  %lone.tasks = call i64 @llvm.smax.i64(i64 %tasks, i64 0)
  call void @deal(ptr %own.range, i64 1, i64 %lone.tasks)
  store i32 0, ptr %own.status
  call void @drain(ptr %own.job, ptr %own.range, ptr %own.status, i64 0)
  %own.result = load i32, ptr %own.status
  ret i32 %own.result
staff:
  %wanted = sub i64 %threads, 1
  %have = load i64, ptr @workers
  %short = icmp slt i64 %have, %wanted
  br i1 %short, label %hire, label %publish
hire:
  call void @start_workers(i64 %wanted)
  br label %publish
publish:
  %count = call i64 @llvm.smin.i64(i64 %threads, i64 $RANGES)
  call void @deal(ptr @ranges, i64 %count, i64 %tasks)
  %job = insertvalue %Job %j2, i64 %count, 3
  %threads.at = getelementptr %Notice, ptr @gate, i64 0, i32 1
  %job.at = getelementptr %Notice, ptr @gate, i64 0, i32 2
  store %Job %job, ptr %job.at
  store atomic i64 %threads, ptr %threads.at monotonic, align 8
  atomicrmw add ptr @gate, i64 6442450944 seq_cst  ; the next serial number, and open
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %any = icmp ne i64 %asleep, 0
  br i1 %any, label %rouse, label %work
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %work
work:
  call void @drain(ptr %job.at, ptr @ranges, ptr @status, i64 0)
  atomicrmw sub ptr @gate, i64 2147483648 acq_rel
  br label %look
look:
  %turn = phi i64 [0, %work], [%turn.next, %idle]
  %stopped = phi i32 [0, %work], [%stops, %idle]
  %gate = load atomic i64, ptr @gate acquire, align 8
  %inside = and i64 %gate, 2147483647
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %idle
idle:
  call void @relax(i64 %turn)
  %verdict = call i32 @poll_sometimes(ptr %frame, i64 %turn, i64 256)
  %stops = or i32 %stopped, %verdict
  %turn.next = add i64 %turn, 1
  br label %look
done:
  %status = load atomic i32, ptr @status monotonic, align 4
  %result = or i32 %status, %stopped
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %clear, label %leave
clear:  ; it is written only after a failure, so that it stays in the workers' caches
  store atomic i32 0, ptr @status monotonic, align 4
  br label %leave
leave:
  store atomic i32 0, ptr @taken release, align 4
  ret i32 %result
}
