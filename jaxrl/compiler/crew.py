"""Shares the blocks of a kernel's call among threads, as LLVM IR. All kernels of a process call this one module.

Waking a thread takes longer than most kernels do. So a helper, which is a task on XLA's thread pool, stays in its seat
for a moment after a job, and the next kernel finds it there. If none comes, it gives its thread back to XLA.

Each seat has its own run of the blocks, so that an env or a sample stays in one core's cache from kernel to kernel. A
thread that has finished its run takes blocks from the others, which evens out fast and slow cores. The caller waits
only for blocks that a helper has begun, so a busy pool cannot deadlock it. No result depends on who ran a block.
"""

import ctypes
from collections.abc import Sequence

from jaxrl.compiler import cache, ir, stack, target, xla_abi

SYMBOL = "jaxrl_run_blocks"
DECLARATION = f"declare void @{SYMBOL}(ptr, ptr, i64, i64, i64, i64)"
"""It takes `@block(frame, index, rows)`, the frame, the blocks, the rows, a block's operations and its stack size."""

MOST_THREADS, MOST_TEAMS = 128, 32
OPERATIONS_PER_THREAD = 8_000
"""The least work, in vector operations, that pays for handing it to a helper that is waiting."""
OPERATIONS_TO_WAKE = 50_000
"""The least work of a whole call that pays for waking helpers."""

_PAUSES_PER_TURN, _TURNS_IN_SEAT = 256, 64
"""A waiting thread offers its core to others after each turn. A helper waits for some hundreds of microseconds."""

_EMPTY, _WAITING, _OFFERED, _WORKING = range(4)
"""The states of a seat. A helper that has been scheduled counts as waiting, also before it has started."""
_SEAT_SIZE, _NEXT, _END, _NUMBER, _JOB = 256, 128, 136, 144, 152
"""A seat's state and its next block are written by different threads, so each has cache lines of its own."""
_JOB_FIELDS = {"block": "ptr", "frame": "ptr", "rows": "i64", "depth": "i64", "threads": "i64", "seats": "ptr"}

_LIBRARY = "jaxrl_crew"
_limits = {"jaxrl_threads": ctypes.c_int64(MOST_THREADS), "jaxrl_teams": ctypes.c_int64(1)}


def limit(threads: int, teams: int = 1) -> None:
    """Sets the most threads of one call, with the caller, and how many calls at once get helpers.

    The size of XLA's pool limits the threads too.
    """
    _limits["jaxrl_threads"].value = min(max(threads, 1), MOST_THREADS)
    _limits["jaxrl_teams"].value = min(teams, MOST_TEAMS)


def address() -> int:
    """Returns the function that `DECLARATION` names. The first call links it."""
    if not target.linked(_LIBRARY, SYMBOL):
        code = cache.machine_code(module(), target.Target.host())
        target.link(_LIBRARY, code, SYMBOL, {name: ctypes.addressof(value) for name, value in _limits.items()})
    return target.linked(_LIBRARY, SYMBOL)


def module() -> str:
    api = [_api_function(function, fields) for function, fields in xla_abi.ARGUMENTS.items()]
    return "\n".join([_GLOBALS, *api, stack.on_own_stack("on_own_stack", "take_blocks"), _work(), _help(), _run()])


_GLOBALS = f"""
@jaxrl_threads = external global i64
@jaxrl_teams = external global i64
%Team = type {{[{_SEAT_SIZE} x i8], [{MOST_THREADS} x [{_SEAT_SIZE} x i8]]}}  ; A flag that it is taken, and its seats.
@all_teams = internal global [{MOST_TEAMS} x %Team] zeroinitializer, align 128
declare i64 @llvm.smin.i64(i64, i64)"""


def _seat(name: str, number: str) -> str:
    return f"%{name} = getelementptr [{_SEAT_SIZE} x i8], ptr %seats, i64 {number}"


def _job_fields(*names: str) -> str:
    return "\n".join(ir.load(name, "job", 8 * list(_JOB_FIELDS).index(name), _JOB_FIELDS[name]) for name in names)


def _swap(name: str, old: int, new: int) -> str:
    """Changes `%seat`'s state if it is `old`. `%name` says whether it was."""
    return f"""
  %{name}.pair = cmpxchg ptr %seat, i64 {old}, i64 {new} acq_rel acquire
  %{name} = extractvalue {{i64, i1}} %{name}.pair, 1"""


def _work() -> str:
    """Writes `@work(seat)`, which runs the seat's own blocks and then any that are left of the others'."""
    return f"""
define internal void @work(ptr %seat) nounwind {{
  {ir.load("job", "seat", _JOB)}
  {_job_fields("depth")}
  call void @on_own_stack(ptr %seat, i64 %depth)
  ret void
}}

define internal void @take_blocks(ptr %seat) nounwind {{
entry:
  {ir.load("job", "seat", _JOB)}
  {ir.load("own", "seat", _NUMBER, "i64")}
  {_job_fields("block", "frame", "rows", "threads", "seats")}
  br label %each_run
each_run:
  %visited = phi i64 [0, %entry], [%next_visited, %run_done]
  %ahead = add i64 %own, %visited
  %number = urem i64 %ahead, %threads
  {_seat("owner", "%number")}
  {ir.address("next", "owner", _NEXT)}
  {ir.load("end", "owner", _END, "i64")}
  br label %look
look:
  %seen = load atomic i64, ptr %next.at monotonic, align 8
  %any_left = icmp slt i64 %seen, %end
  br i1 %any_left, label %claim, label %run_done
claim:
  %index = atomicrmw add ptr %next.at, i64 1 monotonic
  %exists = icmp slt i64 %index, %end
  br i1 %exists, label %run, label %run_done
run:
  call void %block(ptr %frame, i64 %index, i64 %rows)
  br label %look
run_done:
  %next_visited = add i64 %visited, 1
  %more_runs = icmp slt i64 %next_visited, %threads
  br i1 %more_runs, label %each_run, label %done
done:
  ret void
}}

define internal void @idle(i64 %pauses) nounwind {{
  call void @pause()
  %in_turn = urem i64 %pauses, {_PAUSES_PER_TURN}
  %turn_ends = icmp eq i64 %in_turn, {_PAUSES_PER_TURN - 1}
  br i1 %turn_ends, label %give_way, label %done
give_way:
  call void @give_way()
  br label %done
done:
  ret void
}}"""


def _help() -> str:
    """Writes `@help(seat)`, the helper's task."""
    return f"""
define internal void @help(ptr %seat) nounwind {{
entry:
  br label %wait
wait:
  %pauses = phi i64 [0, %entry], [0, %work], [0, %accept], [%next_pause, %idle], [0, %leave]
  %state = load atomic i64, ptr %seat monotonic, align 8
  %is_offered = icmp eq i64 %state, {_OFFERED}
  br i1 %is_offered, label %accept, label %idle
accept:
  {_swap("accepted", _OFFERED, _WORKING)}
  br i1 %accepted, label %work, label %wait
work:
  call void @work(ptr %seat)
  store atomic i64 {_WAITING}, ptr %seat release, align 8
  br label %wait
idle:
  call void @idle(i64 %pauses)
  %next_pause = add i64 %pauses, 1
  %is_patient = icmp slt i64 %pauses, {_PAUSES_PER_TURN * _TURNS_IN_SEAT}
  br i1 %is_patient, label %wait, label %leave
leave:
  {_swap("left", _WAITING, _EMPTY)}
  br i1 %left, label %done, label %wait
done:
  ret void
}}

; Offers the job to a seat. An empty one gets a new helper if the job is worth that.
define internal void @offer(ptr %seat, i1 %wakes, ptr %api, ptr %context) nounwind {{
  {_swap("offered", _WAITING, _OFFERED)}
  %is_empty = xor i1 %offered, true
  %needs_helper = and i1 %is_empty, %wakes
  br i1 %needs_helper, label %wake, label %done
wake:
  store atomic i64 {_OFFERED}, ptr %seat release, align 8
  %scheduled = call i1 @ThreadPool_Schedule(ptr %api, ptr %context, ptr @help, ptr %seat)
  br i1 %scheduled, label %done, label %refused
refused:
  store atomic i64 {_EMPTY}, ptr %seat release, align 8
  br label %done
done:
  ret void
}}

; Takes back an offer that is still open, or else waits until the helper is done with the job.
define internal void @dismiss(ptr %seat) nounwind {{
entry:
  {_swap("withdrawn", _OFFERED, _WAITING)}
  br label %wait
wait:
  %pauses = phi i64 [0, %entry], [%next_pause, %idle]
  %state = load atomic i64, ptr %seat acquire, align 8
  %is_working = icmp eq i64 %state, {_WORKING}
  br i1 %is_working, label %idle, label %done
idle:
  call void @idle(i64 %pauses)
  %next_pause = add i64 %pauses, 1
  br label %wait
done:
  ret void
}}"""


def _each_seat(name: str, first: int, before: str, body: str) -> str:
    """Runs `body` with `%name` at each of the job's seats from `first` on. `before` is the label that it stands in."""
    return f"""
  br label %{name}.each
{name}.each:
  %{name}.number = phi i64 [{first}, %{before}], [%{name}.following, %{name}.body]
  %{name}.more = icmp slt i64 %{name}.number, %threads
  br i1 %{name}.more, label %{name}.body, label %{name}.done
{name}.body:
  {_seat(name, f"%{name}.number")}
  %{name}.following = add i64 %{name}.number, 1
  {body}
  br label %{name}.each
{name}.done:"""


def _run() -> str:
    """Writes the function that kernels call. A team serves one call at a time. A call that finds none works alone."""
    fields = [
        ir.store(f"{type_} %{name}", f"job.{name}", "job", 8 * index)
        for index, (name, type_) in enumerate(_JOB_FIELDS.items())
    ]
    dealing = f"""
  %scaled_start = mul i64 %dealt.number, %blocks
  %scaled_end = add i64 %scaled_start, %blocks
  %start = udiv i64 %scaled_start, %threads
  %end = udiv i64 %scaled_end, %threads
  {ir.store("i64 %start", "start", "dealt", _NEXT)}
  {ir.store("i64 %end", "end", "dealt", _END)}
  {ir.store("i64 %dealt.number", "number", "dealt", _NUMBER)}
  {ir.store("ptr %job", "job", "dealt", _JOB)}"""
    return f"""
define void @{SYMBOL}(ptr %block, ptr %frame, i64 %blocks, i64 %rows, i64 %cost, i64 %depth) nounwind {{
entry:
  %job = alloca [{len(_JOB_FIELDS)} x i64]
  %only_seat = alloca [{_SEAT_SIZE} x i8], align 8
  %pool_size.at = alloca i64
  {ir.load("api", "frame", "CallFrame.api")}
  {ir.load("context", "frame", "CallFrame.ctx")}
  %operations = mul i64 %blocks, %cost
  %wakes = icmp sge i64 %operations, {OPERATIONS_TO_WAKE}
  %worth = udiv i64 %operations, {OPERATIONS_PER_THREAD}
  %allowed = load atomic i64, ptr @jaxrl_threads monotonic, align 8
  %useful = call i64 @llvm.smin.i64(i64 %worth, i64 %blocks)
  %wanted = call i64 @llvm.smin.i64(i64 %useful, i64 %allowed)
  %wants_help = icmp sgt i64 %wanted, 1
  br i1 %wants_help, label %ask_pool, label %deal
ask_pool:
  store i64 1, ptr %pool_size.at
  call i1 @ThreadPool_NumThreads(ptr %api, ptr %context, ptr %pool_size.at)
  %pool_size = load i64, ptr %pool_size.at
  %possible = call i64 @llvm.smin.i64(i64 %wanted, i64 %pool_size)
  %can_share = icmp sgt i64 %possible, 1
  %teams = load atomic i64, ptr @jaxrl_teams monotonic, align 8
  br i1 %can_share, label %take_seats, label %deal
take_seats:
  %tried = phi i64 [0, %ask_pool], [%next_team, %take_seats]
  %tried_team = getelementptr %Team, ptr @all_teams, i64 %tried
  %was_taken = atomicrmw xchg ptr %tried_team, i64 1 acquire
  %is_free = icmp eq i64 %was_taken, 0
  %next_team = add i64 %tried, 1
  %was_last = icmp sge i64 %next_team, %teams
  %is_settled = or i1 %is_free, %was_last
  br i1 %is_settled, label %deal, label %take_seats
deal:
  %shares = phi i1 [false, %entry], [false, %ask_pool], [%is_free, %take_seats]
  %most = phi i64 [1, %entry], [1, %ask_pool], [%possible, %take_seats]
  %team = phi ptr [null, %entry], [null, %ask_pool], [%tried_team, %take_seats]
  %team_seats = getelementptr %Team, ptr %team, i64 0, i32 1
  %threads = select i1 %shares, i64 %most, i64 1
  %seats = select i1 %shares, ptr %team_seats, ptr %only_seat
  {" ".join(fields)}
  {_each_seat("dealt", 0, "deal", dealing)}
  {_each_seat("asked", 1, "dealt.done", "call void @offer(ptr %asked, i1 %wakes, ptr %api, ptr %context)")}
  call void @work(ptr %seats)
  {_each_seat("used", 1, "asked.done", "call void @dismiss(ptr %used)")}
  br i1 %shares, label %free_seats, label %done
free_seats:
  store atomic i64 0, ptr %team release, align 8
  br label %done
done:
  ret void
}}"""


def _api_function(name: str, fields: Sequence[str]) -> str:
    """Writes `@name(api, *fields)`, which calls XLA's function of that name and returns whether it succeeded."""
    size = 16 + 8 * len(fields)
    stores = [ir.store(f"ptr %{field}", field, "args", 16 + 8 * index) for index, field in enumerate(fields)]
    call = """
  %failure = call ptr %function(ptr %args)
  %failed = icmp ne ptr %failure, null
  br i1 %failed, label %clean_up, label %done
clean_up:
  call i1 @Error_Destroy(ptr %api, ptr %failure)
  ret i1 false
done:"""
    return "\n".join(
        [
            f"define internal i1 @{name}(ptr %api, {', '.join(f'ptr %{field}' for field in fields)}) nounwind {{",
            f"%args = alloca [{size} x i8], align 8",
            ir.store(f"i64 {size}", "size", "args", 0),
            ir.store("ptr null", "extension", "args", 8),
            *stores,
            ir.load("function", "api", f"Api.XLA_FFI_{name}"),
            "call void %function(ptr %args)" if name == "Error_Destroy" else call,
            "ret i1 true }",
        ]
    )
