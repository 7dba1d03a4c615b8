; A pool of threads that share the tiles of one kernel at a time.
;
; A launch publishes how many tiles are unclaimed, and every thread, the caller included, takes
; runs off that count. The caller then waits for the tiles, never for the workers, so a worker
; that is asleep or has no core delays nobody unless it holds a run.
;
; A call may ask for fewer threads than the pool can have. Workers start when they are first
; wanted, and sleep for as long as they are not.
;
; `@relax`, the processor's hint for a busy loop, is defined by whoever compiles this file.

; The first four fields are those that compiled programs know: see `CpuCode`.
%Context = type {
  ptr,  ; 0: parallel_for
  ptr,  ; 1: constants
  ptr,  ; 2: the caller's scratch area, which those of the workers follow
  ptr,  ; 3: should_stop
  i64,  ; 4: the distance between scratch areas
  i64   ; 5: how many threads the call may use, the caller included
}

; Something to sleep on. The pthread types are opaque, so each gets more room than it needs.
%Bell = type {
  i64,         ; 0: whether anyone may be asleep
  [16 x i64],  ; 1: pthread_mutex_t
  [16 x i64]   ; 2: pthread_cond_t
}

; The current launch. The owner of the pool writes it before it sets `unclaimed`. Others read
; it only while they hold a run, and the launch cannot end before they have finished that.
%Launch = type {
  i64,  ; 0: unclaimed tiles, which are the last ones
  i64,  ; 1: unfinished tiles
  ptr,  ; 2: kernel
  ptr,  ; 3: buffers
  i64,  ; 4: tiles
  ptr,  ; 5: the first scratch area
  i64   ; 6: the distance between scratch areas
}

; Different threads write these, so each has cache lines of its own.
@launch = internal global %Launch zeroinitializer, align 128
@tiles_published = internal global %Bell zeroinitializer, align 128
@tiles_finished = internal global %Bell zeroinitializer, align 128
@wanted_changed = internal global %Bell zeroinitializer, align 128
; These three count threads, the caller included: at most, for the last launch, and so far.
@threads = internal global i64 0, align 128
@wanted = internal global i64 0
@started = internal global i64 0
@owned = internal global i32 0, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Makes an idle pool with no workers yet. That is also what a forked child needs.
define void @reset_pool(i64 %threads) {
  store %Launch zeroinitializer, ptr @launch
  call void @reset_bell(ptr @tiles_published)
  call void @reset_bell(ptr @tiles_finished)
  call void @reset_bell(ptr @wanted_changed)
  store i64 %threads, ptr @threads
  store i64 1, ptr @wanted
  store i64 1, ptr @started
  store i32 0, ptr @owned
  ret void
}

define internal void @fill_context(
    ptr %context, ptr %constants, ptr %scratch, ptr %should_stop, i64 %stride, i64 %limit) {
  %most = load i64, ptr @threads
  %threads = call i64 @llvm.umin.i64(i64 %limit, i64 %most)
  %with.0 = insertvalue %Context poison, ptr @parallel_for, 0
  %with.1 = insertvalue %Context %with.0, ptr %constants, 1
  %with.2 = insertvalue %Context %with.1, ptr %scratch, 2
  %with.3 = insertvalue %Context %with.2, ptr %should_stop, 3
  %with.4 = insertvalue %Context %with.3, i64 %stride, 4
  %with.5 = insertvalue %Context %with.4, i64 %threads, 5
  store %Context %with.5, ptr %context
  ret void
}

define internal i32 @never_stop(ptr %context) {
  ret i32 0
}

define void @parallel_for(ptr %context, ptr %kernel, ptr %buffers, i64 %tiles) {
entry:
  %scratch.field = getelementptr %Context, ptr %context, i32 0, i32 2
  %scratch = load ptr, ptr %scratch.field
  %threads.field = getelementptr %Context, ptr %context, i32 0, i32 5
  %threads = load i64, ptr %threads.field
  br label %next

; The caller works alone if it may use no other thread, on a single tile, and for as long as
; another caller owns the pool.
next:
  %tile = phi i64 [0, %entry], [%following, %alone]
  %left = sub i64 %tiles, %tile
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %count, label %done
count:
  %useful = call i64 @llvm.umin.i64(i64 %left, i64 %threads)
  %several = icmp ugt i64 %useful, 1
  br i1 %several, label %acquire, label %alone
acquire:
  %attempt = cmpxchg ptr @owned, i32 0, i32 1 acquire monotonic
  %acquired = extractvalue {i32, i1} %attempt, 1
  br i1 %acquired, label %together, label %alone
alone:
  call void %kernel(ptr %buffers, i64 %tile, ptr %scratch)
  %following = add i64 %tile, 1
  br label %next

together:
  call void @enlist(i64 %threads)
  %stride.field = getelementptr %Context, ptr %context, i32 0, i32 4
  %stride = load i64, ptr %stride.field
  store ptr %kernel, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 2)
  store ptr %buffers, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 3)
  store i64 %tiles, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 4)
  store ptr %scratch, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 5)
  store i64 %stride, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 6)
  store atomic i64 %left, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 1) monotonic, align 8
  store atomic i64 %left, ptr @launch seq_cst, align 8
  call void @ring(ptr @tiles_published)
  call void @run_tiles(i64 0)
  call void @await_finish()
  store atomic i32 0, ptr @owned release, align 4
  br label %done
done:
  ret void
}

; Claims and runs tiles until none is unclaimed. A run is half of a fair share of what is left:
; long at first, so that small tiles are cheap and stream, and short at the end, for balance.
define internal void @run_tiles(i64 %thread) {
entry:
  %threads = load atomic i64, ptr @wanted monotonic, align 8
  %shares = shl i64 %threads, 1
  br label %look
look:
  %left = load atomic i64, ptr @launch acquire, align 8
  %any = icmp ne i64 %left, 0
  %is_wanted = call i1 @is_wanted(i64 %thread)
  %joins = and i1 %any, %is_wanted
  br i1 %joins, label %claim, label %done

; If another launch has reached the same count in the meantime, the claim is just as good for it.
claim:
  %share = udiv i64 %left, %shares
  %length = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %rest = sub i64 %left, %length
  %attempt = cmpxchg ptr @launch, i64 %left, i64 %rest acquire monotonic
  %claimed = extractvalue {i64, i1} %attempt, 1
  br i1 %claimed, label %prepare, label %look
prepare:
  %kernel = load ptr, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 2)
  %buffers = load ptr, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 3)
  %tiles = load i64, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 4)
  %areas = load ptr, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 5)
  %stride = load i64, ptr getelementptr (%Launch, ptr @launch, i32 0, i32 6)
  %offset = mul i64 %thread, %stride
  %scratch = getelementptr i8, ptr %areas, i64 %offset
  %first = sub i64 %tiles, %left
  %end = sub i64 %tiles, %rest
  br label %run
run:
  %tile = phi i64 [%first, %prepare], [%following, %run]
  call void %kernel(ptr %buffers, i64 %tile, ptr %scratch)
  %following = add i64 %tile, 1
  %more = icmp slt i64 %following, %end
  br i1 %more, label %run, label %report
report:
  %unfinished = getelementptr %Launch, ptr @launch, i32 0, i32 1
  %before = atomicrmw sub ptr %unfinished, i64 %length seq_cst
  %last = icmp eq i64 %before, %length
  br i1 %last, label %announce, label %look
announce:
  call void @ring(ptr @tiles_finished)
  br label %done
done:
  ret void
}

; Wakes or starts the workers that a launch wants. One that the system refuses to start is never
; missed, since nobody waits for workers.
define internal void @enlist(i64 %threads) {
entry:
  %handle = alloca ptr
  %before = load atomic i64, ptr @wanted monotonic, align 8
  %is_same = icmp eq i64 %before, %threads
  br i1 %is_same, label %done, label %begin
begin:
  store atomic i64 %threads, ptr @wanted seq_cst, align 8
  call void @ring(ptr @wanted_changed)
  %started = load i64, ptr @started
  br label %next
next:
  %thread = phi i64 [%started, %begin], [%following, %start]
  %more = icmp slt i64 %thread, %threads
  br i1 %more, label %start, label %done
start:
  %argument = inttoptr i64 %thread to ptr
  call i32 @pthread_create(ptr %handle, ptr null, ptr @work, ptr %argument)
  %following = add i64 %thread, 1
  store i64 %following, ptr @started
  br label %next
done:
  ret void
}

; A worker spins for some hundreds of microseconds, which bridges the gap to the next launch or
; call, and then sleeps. It offers its core between rounds, in case the caller is waiting for it.
define internal ptr @work(ptr %argument) {
entry:
  %thread = ptrtoint ptr %argument to i64
  br label %wait
wait:
  %round = phi i32 [0, %entry], [0, %run], [0, %sleep], [0, %rest], [%following, %yield]
  %is_wanted = call i1 @is_wanted(i64 %thread)
  br i1 %is_wanted, label %watch, label %rest
rest:
  call void @sleep_unless(ptr @is_wanted, i64 %thread, ptr @wanted_changed)
  br label %wait
watch:
  %found = call i1 @spin(ptr @has_tiles, i32 256)
  br i1 %found, label %run, label %yield
run:
  call void @run_tiles(i64 %thread)
  br label %wait
yield:
  call i32 @sched_yield()
  %following = add i32 %round, 1
  %patient = icmp ult i32 %following, 64
  br i1 %patient, label %wait, label %sleep
sleep:
  call void @sleep_unless(ptr @has_tiles, i64 0, ptr @tiles_published)
  br label %wait
}

; The caller sleeps in the end too, so that a worker which has lost its core can have this one.
define internal void @await_finish() {
entry:
  br label %wait
wait:
  %finished = call i1 @spin(ptr @is_finished, i32 16384)
  br i1 %finished, label %done, label %sleep
sleep:
  call void @sleep_unless(ptr @is_finished, i64 0, ptr @tiles_finished)
  br label %wait
done:
  ret void
}

; Each condition takes the number of a thread, though only the first needs it.
define internal i1 @is_wanted(i64 %thread) {
  %wanted = load atomic i64, ptr @wanted seq_cst, align 8
  %is_wanted = icmp ult i64 %thread, %wanted
  ret i1 %is_wanted
}

define internal i1 @has_tiles(i64) {
  %unclaimed = load atomic i64, ptr @launch seq_cst, align 8
  %any = icmp ne i64 %unclaimed, 0
  ret i1 %any
}

define internal i1 @is_finished(i64) {
  %field = getelementptr %Launch, ptr @launch, i32 0, i32 1
  %unfinished = load atomic i64, ptr %field seq_cst, align 8
  %none = icmp eq i64 %unfinished, 0
  ret i1 %none
}

; Whether the condition came true within so many tries.
define internal i1 @spin(ptr %condition, i32 %tries) {
entry:
  br label %try
try:
  %count = phi i32 [0, %entry], [%following, %pause]
  %holds = call i1 %condition(i64 0)
  br i1 %holds, label %done, label %pause
pause:
  call void @relax()
  %following = add i32 %count, 1
  %more = icmp ult i32 %following, %tries
  br i1 %more, label %try, label %done
done:
  ret i1 %holds
}

; A sleeper raises the flag and then tests its condition; a ringer makes the condition true and
; then tests the flag. All four are sequentially consistent, so one always sees the other.
define internal void @sleep_unless(ptr %condition, i64 %thread, ptr %bell) {
entry:
  %mutex = getelementptr %Bell, ptr %bell, i32 0, i32 1
  %sleepers = getelementptr %Bell, ptr %bell, i32 0, i32 2
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %bell seq_cst, align 8
  %holds = call i1 %condition(i64 %thread)
  br i1 %holds, label %done, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %sleepers, ptr %mutex)
  br label %done
done:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @ring(ptr %bell) {
entry:
  %flag = load atomic i64, ptr %bell seq_cst, align 8
  %anyone = icmp ne i64 %flag, 0
  br i1 %anyone, label %wake, label %done
wake:
  %mutex = getelementptr %Bell, ptr %bell, i32 0, i32 1
  %sleepers = getelementptr %Bell, ptr %bell, i32 0, i32 2
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %bell seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %sleepers)
  br label %done
done:
  ret void
}

define internal void @reset_bell(ptr %bell) {
  %mutex = getelementptr %Bell, ptr %bell, i32 0, i32 1
  %sleepers = getelementptr %Bell, ptr %bell, i32 0, i32 2
  store i64 0, ptr %bell
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %sleepers, ptr null)
  ret void
}
