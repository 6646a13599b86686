"""The native half of the thread pool: the loop that replays commands, and the loop of a worker.

A command's tasks are dealt out in one contiguous range for each thread, so that a thread tends to meet the data that it
wrote in the command before. Whoever runs out takes from the others. The caller waits for tasks, never for threads: a
worker that is asleep or has no core just misses its turn.
"""

from __future__ import annotations

from graphopt.runtime.cpu.codegen import I32, I64, Builder, Callee, Pointer, Val, native

MAX_THREADS = 256
MAX_TASKS = (1 << 24) - 1
MAX_WORDS = 1024
MAX_LOOP_DEPTH = 8

# The shared state, in words. What different threads write lies a cache line apart.
LINE = 16
ACQUIRE, RELEASE, YIELD, CLOCK = 0, 1, 2, 3  # addresses of C functions
BUSY = LINE
FUNCTION, ARGUMENTS, TASKS = 2 * LINE, 2 * LINE + 1, 2 * LINE + 2
UNFINISHED, FAILED = 3 * LINE, 3 * LINE + 1
SEATS = 4 * LINE
STATE_WORDS = SEATS + MAX_THREADS * LINE
# Each thread's seat. Its range is one word, `threads << 48 | end << 24 | next`, so that a task is claimed in one step.
RANGE, ASLEEP, LOCK, NUMBER = 0, 1, 2, 3

DONE, FAILURE, SUSPENDED = 0, 1, 2
# The header: the state's address, the threads, the next command's word, the commands left, and each loop's iteration.
THREADS, CURSOR, REMAINING, TRIPS = 1, 2, 3, 4
HEADER_WORDS = TRIPS + MAX_LOOP_DEPTH

# A pause takes 10 to 50 ns. Sleeping and waking take tens of microseconds, which is more than many commands do.
_PAUSES_BETWEEN_RUNS = 1 << 12
_PAUSES_WITHIN_RUN = 1 << 15


@native
def replay(k: Builder, *, first_item: int, data_field: int) -> None:
    """Called as `replay(header, arrays)`; returns DONE, FAILURE or SUSPENDED.

    Loops are suspended some 15 times a second, so that Python can see a signal or stop the run. The next call goes on.

    Each command follows the header as: function, tasks, the numbers of words and of relocations, the words, then the
    relocations. One of those is a word's position, an index and a step. It adds the address of that array and the
    step, or for a negative index, the step times the trip number of the loop at that depth. `arrays` is a Python tuple
    of ndarrays, read in place.

    A command without a function ends a loop. Its words are the depth, the trips, and the words and commands to go back.
    """
    header, arrays = k.arguments, k.context + first_item
    state = k.pointer(header[0], I64)
    threads = k.var(header[THREADS])
    with k.when(threads.value > 1):  # noqa: SIM117
        # While another run has the workers, this one makes do with its own thread.
        with k.when(_exchange(state + BUSY, 1).ne(0)):
            threads.value = k.index(1)
    words, cursor, failed = k.stack(I64, MAX_WORDS), k.var(header + header[CURSOR]), k.var(k.index(0))
    remaining, trips, started = k.var(header[REMAINING]), header + HEADER_WORDS, _tick(k, state)
    for _ in k.repeat(lambda: (remaining.value > 0) & failed.value.eq(0)):
        command = cursor.value
        function, tasks, word_count, relocation_count = (command[field] for field in range(4))
        for position in k.range(0, word_count):
            words[position] = command[4 + position]
        relocations = command + (4 + word_count)
        for entry in k.range(0, 3 * relocation_count, 3):
            position, index, step = (relocations[entry + field] for field in range(3))
            for moves in k.branches(index < 0):
                words[position] += trips[index] * step if moves else k.pointer(arrays[index], I64)[data_field] + step
        cursor.value = relocations + 3 * relocation_count
        remaining.value -= 1
        for alone in k.branches((tasks < 2) | (threads.value < 2)):
            if alone:
                for task in k.range(0, tasks):
                    failed.value |= Callee(function, words)(task, tasks, 0)
            else:
                failed.value = _share_out(k, state, function, words, tasks, k.min(threads.value, tasks))
        with k.when(function.eq(0)):
            done = trips[-words[0]] + 1
            trips[-words[0]] = k.select(done < words[1], done, 0)
            with k.when(done < words[1]):
                cursor.value += -words[2]
                remaining.value += words[3]
                failed.value = k.select(_tick(k, state).eq(started), k.index(DONE), SUSPENDED)
    with k.when(threads.value > 1):
        _store(state + BUSY, 0)
    header[CURSOR], header[REMAINING] = (cursor.value.address - header.address) >> 3, remaining.value
    k.exit(failed.value)


@native
def serve(k: Builder) -> None:
    """The main loop of a worker thread, given its index."""
    seat = k.arguments
    number = seat[NUMBER]
    state = seat + (-SEATS - number * LINE)
    pauses = k.var(k.index(0))
    for _ in k.repeat(lambda: k.index(0).eq(0)):
        ticket = _load(seat + RANGE)
        for has_work in k.branches(_has_tasks(ticket)):
            if has_work:
                _work(k, state, number, ticket >> 48)
                pauses.value = k.index(0)
            else:
                pauses.value += 1
                _pause(k, state, pauses.value)
        with k.when(pauses.value > _PAUSES_BETWEEN_RUNS):  # noqa: SIM117
            with k.when((pauses.value > _PAUSES_WITHIN_RUN) | _load(state + BUSY).eq(0)):
                _sleep(k, state, seat)
                pauses.value = k.index(0)


def _share_out(k: Builder, state: Pointer, function: Val, words: Pointer, tasks: Val, threads: Val) -> Val:
    state[FUNCTION], state[ARGUMENTS], state[TASKS] = function, words.address, tasks
    state[FAILED], state[UNFINISHED] = 0, tasks
    for number in k.range(0, threads):
        seat = state + (SEATS + number * LINE)
        start, end = ((tasks * (number + step) + threads - 1) // threads for step in (0, 1))
        _exchange(seat + RANGE, threads << 48 | end << 24 | start)
        with k.when(_load(seat + ASLEEP).ne(0)), k.when(_exchange(seat + ASLEEP, 0).ne(0)):
            k.call_address(state[RELEASE], seat[LOCK])
    _work(k, state, k.index(0), threads)
    pauses = k.var(k.index(0))
    for _ in k.repeat(lambda: _load(state + UNFINISHED).ne(0)):
        pauses.value += 1
        _pause(k, state, pauses.value)
    return _load(state + FAILED)


def _work(k: Builder, state: Pointer, number: Val, threads: Val) -> None:
    """Run tasks until none is left. The command is read only while holding a task, which keeps it from ending."""
    done = k.var(k.index(0))
    for step in k.range(0, threads):
        word = state + (SEATS + RANGE + (number + step) % threads * LINE)
        ticket = k.var(_load(word))
        for _ in k.repeat(lambda: _has_tasks(ticket.value) & (number < ticket.value >> 48)):  # noqa: B023
            with k.when(_swap_if(word, ticket.value, ticket.value + 1)):
                kernel = Callee(state[FUNCTION], k.pointer(state[ARGUMENTS], I64))
                with k.when(kernel(ticket.value & MAX_TASKS, state[TASKS], number).ne(0)):
                    _store(state + FAILED, 1)
                done.value += 1
            ticket.value = _load(word)
    with k.when(done.value > 0):
        k.emit(f"atomicrmw sub {state + UNFINISHED}, {done.value} seq_cst")


def _sleep(k: Builder, state: Pointer, seat: Pointer) -> None:
    """Whoever else clears the flag releases the lock, and that release has to be consumed."""
    _exchange(seat + ASLEEP, 1)
    must_wait = k.var(k.index(1))
    with k.when(_has_tasks(_load(seat + RANGE))):
        must_wait.value = 1 - _exchange(seat + ASLEEP, 0)
    with k.when(must_wait.value.ne(0)):
        k.call_address(state[ACQUIRE], seat[LOCK], k.constant(1, I32))


def _pause(k: Builder, state: Pointer, pauses: Val) -> None:
    if k.target.is_x86:
        k.perform("llvm.x86.sse2.pause")
    elif k.target.is_arm:
        k.perform("llvm.aarch64.isb", k.constant(15, I32))
    with k.when((pauses & 8191).eq(0)):  # the thread that we wait for may be waiting for this core
        k.call_address(state[YIELD])


def _tick(k: Builder, state: Pointer) -> Val:
    """The time, in units of 67 ms."""
    now = k.stack(I64, 2)
    k.call_address(state[CLOCK], now, k.constant(1, I32))
    return now[0] << 4 | (now + 1).as_type(I32)[0].to(I64) >> 26


def _has_tasks(ticket: Val) -> Val:
    return ticket & MAX_TASKS < ticket >> 24 & MAX_TASKS


def _load(word: Pointer) -> Val:
    return Val(word.k, word.k.emit(f"load atomic i64, {word} seq_cst, align 8"), I64)


def _store(word: Pointer, value: int) -> None:
    word.k.statement(f"store atomic i64 {value}, {word} release, align 8")


def _exchange(word: Pointer, value: Val | int) -> Val:
    return Val(word.k, word.k.emit(f"atomicrmw xchg {word}, {word.k.index(value)} seq_cst"), I64)


def _swap_if(word: Pointer, expected: Val, value: Val) -> Val:
    outcome = word.k.emit(f"cmpxchg {word}, {expected}, {value} seq_cst seq_cst")
    return Val(word.k, word.k.emit(f"extractvalue {{i64, i1}} {outcome}, 0"), I64).eq(expected)
