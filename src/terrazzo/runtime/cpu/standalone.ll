; Calling a program from C. This file is compiled together with pool.ll and the program itself.
; Whoever does so defines @constants, @memory_needs and @fill_results, and renames the exports.

declare i32 @terrazzo_main(ptr, ptr, ptr, ptr)
; Checks the call's sizes, and gives the bytes of the workspace and of a scratch area, or an errno.
declare i32 @memory_needs(ptr, ptr)
; Copies each argument that is updated in place to its result, unless it is there already.
declare void @fill_results(ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)

@variable = private constant [17 x i8] c"TERRAZZO_THREADS\00"
@once = internal global i32 0
@wanted_threads = internal global i32 0
; The memory of the last call, since fresh memory would cost a fault for each page. Its first word
; is its size, and the workspace starts at byte 64.
@spare = internal global ptr null

define void @set_threads(i32 %count) {
  store atomic i32 %count, ptr @wanted_threads seq_cst, align 4
  ret void
}

define i32 @call(ptr %arguments, ptr %results) {
entry:
  %context = alloca %Context
  %needs = alloca {i64, i64}
  call i32 @pthread_once(ptr @once, ptr @start)
  %threads = load i64, ptr @threads
  %is_valid = icmp sgt i64 %threads, 0
  br i1 %is_valid, label %check, label %invalid
invalid:
  ret i32 22  ; EINVAL
check:
  %fault = call i32 @memory_needs(ptr %arguments, ptr %needs)
  %is_wrong = icmp ne i32 %fault, 0
  br i1 %is_wrong, label %wrong_sizes, label %allocate
wrong_sizes:
  ret i32 %fault
allocate:
  %sizes = load {i64, i64}, ptr %needs
  %workspace_bytes = extractvalue {i64, i64} %sizes, 0
  %stride = extractvalue {i64, i64} %sizes, 1
  ; Beyond 2^62 bytes, the product stands for any size that cannot be had.
  %product = call i64 @llvm.umul.fix.sat.i64(i64 %stride, i64 %threads, i32 0)
  %all_scratch = call i64 @llvm.umin.i64(i64 %product, i64 u0x4000000000000000)
  %used = add i64 %workspace_bytes, %all_scratch
  %bytes = add i64 %used, 64
  %memory = call ptr @take_memory(i64 %bytes)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %no_memory, label %run
run:
  %workspace = getelementptr i8, ptr %memory, i64 64
  %scratch = getelementptr i8, ptr %workspace, i64 %workspace_bytes
  call void @fill_context(
      ptr %context, ptr @constants, ptr %scratch, ptr @never_stop, i64 %stride, i64 %threads)
  call void @fill_results(ptr %arguments, ptr %results)
  %status = call i32 @terrazzo_main(ptr %context, ptr %arguments, ptr %results, ptr %workspace)
  %surplus = atomicrmw xchg ptr @spare, ptr %memory acq_rel
  call void @free(ptr %surplus)
  switch i32 %status, label %done [i32 2, label %overflowed  i32 3, label %refused]
done:
  ret i32 0
overflowed:
  ret i32 75  ; EOVERFLOW
refused:
  ret i32 33  ; EDOM
no_memory:
  ret i32 12  ; ENOMEM
}

define internal ptr @take_memory(i64 %bytes) {
entry:
  %kept = atomicrmw xchg ptr @spare, ptr null acq_rel
  %none = icmp eq ptr %kept, null
  br i1 %none, label %allocate, label %compare
compare:
  %size = load i64, ptr %kept
  %fits = icmp ule i64 %bytes, %size
  br i1 %fits, label %reuse, label %allocate
reuse:
  ret ptr %kept
allocate:
  call void @free(ptr %kept)
  %fresh = call ptr @aligned_alloc(i64 64, i64 %bytes)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %done, label %mark
mark:
  store i64 %bytes, ptr %fresh
  br label %done
done:
  ret ptr %fresh
}

; What the environment allows. It is not positive if the variable has a bad value.
define internal i64 @thread_limit() {
entry:
  %end.slot = alloca ptr
  %text = call ptr @getenv(ptr @variable)
  %is_unset = icmp eq ptr %text, null
  br i1 %is_unset, label %unlimited, label %look
look:
  %first = load i8, ptr %text
  %is_empty = icmp eq i8 %first, 0
  br i1 %is_empty, label %unlimited, label %parse
parse:
  %number = call i64 @strtol(ptr %text, ptr %end.slot, i32 10)
  %end = load ptr, ptr %end.slot
  %rest = load i8, ptr %end
  %is_whole = icmp eq i8 %rest, 0
  %limit = select i1 %is_whole, i64 %number, i64 0
  ret i64 %limit
unlimited:
  ret i64 u0x7FFFFFFFFFFFFFFF
}

; Unless told otherwise, it takes a thread for each core that the process may run on.
define internal void @start() {
  %mask = alloca <16 x i64>
  store <16 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %words = load <16 x i64>, ptr %mask
  %counts = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %allowed = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %counts)
  %cores = call i64 @llvm.umax.i64(i64 %allowed, i64 1)
  %wanted = load atomic i32, ptr @wanted_threads seq_cst, align 4
  %wanted.wide = zext i32 %wanted to i64
  %is_set = icmp sgt i32 %wanted, 0
  %limit = call i64 @thread_limit()
  %default = call i64 @llvm.smin.i64(i64 %cores, i64 %limit)
  %threads = select i1 %is_set, i64 %wanted.wide, i64 %default
  call void @reset_pool(i64 %threads)
  call i32 @pthread_atfork(ptr null, ptr null, ptr @restart)
  ret void
}

define internal void @restart() {
  %threads = load i64, ptr @threads
  call void @reset_pool(i64 %threads)
  ret void
}
