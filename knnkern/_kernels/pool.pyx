"""The one thread pool. Its helpers do compiled work without the GIL.

Waking a thread takes as long as a small search does, so a helper looks for more work for a
moment before it sleeps. A caller never waits for a helper that has not started.
"""
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock, PyThread_start_new_thread, PyThread_type_lock,
)
from cpython.time cimport monotonic

import os
from sys import is_finalizing

cdef extern from "Python.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    int sched_yield()

cdef enum:
    # Fresh pages cost more than a small search does, so a seat keeps this much scratch.
    MAX_SPARE_BYTES = 8 << 20
    MAX_STOCKED_SEATS = 32

# Long enough to bridge the Python between a build and a search, or between two calls.
cdef double SECONDS_AWAKE = 250e-6
cdef double SECONDS_BETWEEN_SIGNALS = 0.05

cdef struct Job:
    Task task
    void* context
    Py_ssize_t next, total, unit, longest
    int n_threads
    bint cancelled
    # These three are NULL unless there may be helpers.
    PyThread_type_lock lock
    void* team  # a list
    void* errors  # another


cdef class Helper:
    cdef PyThread_type_lock offered, finished  # each is released to send that news
    cdef Seat* seat

    def __cinit__(self):
        self.offered, self.finished = new_lock(), new_lock()
        PyThread_acquire_lock(self.offered, WAIT_LOCK)
        PyThread_acquire_lock(self.finished, WAIT_LOCK)


cdef void serve(void* argument) noexcept with gil:
    cdef Helper helper = <Helper>argument
    while True:
        try:
            with nogil:
                while True:
                    acquire(helper.offered)
                    work(helper.seat)
                    PyThread_release_lock(helper.finished)
        except BaseException as error:
            fail(helper.seat.job, error)
        PyThread_release_lock(helper.finished)


# The GIL guards these.
cdef list helpers = [], idle_helpers = []
cdef Seat* spare_seats = NULL
cdef int n_spare_seats = 0


def count_helpers():
    return len(helpers)


def _forget_helpers():
    """A forked child inherits the pool's records but none of its threads."""
    helpers.clear()
    idle_helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


cdef PyThread_type_lock new_lock() except NULL:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock == NULL:
        raise MemoryError("could not allocate a lock")
    return lock


cdef bint acquire_soon(PyThread_type_lock lock) noexcept nogil:
    cdef double deadline = 0
    while not PyThread_acquire_lock(lock, NOWAIT_LOCK):
        if deadline == 0:
            deadline = monotonic() + SECONDS_AWAKE
        elif monotonic() > deadline:
            return False
        else:
            sched_yield()  # so that on a crowded machine, looking costs others nothing
    return True


cdef void acquire(PyThread_type_lock lock) noexcept nogil:
    if not acquire_soon(lock):
        PyThread_acquire_lock(lock, WAIT_LOCK)


cdef void enter(Seat* seat) noexcept nogil:
    """Keep the job's other threads out until `leave`."""
    if seat.job.lock:
        acquire(seat.job.lock)


cdef void leave(Seat* seat) noexcept nogil:
    if seat.job.lock:
        PyThread_release_lock(seat.job.lock)


cdef int poll(Seat* seat) except -1 nogil:
    """Let Ctrl-C, or another thread's error, end this thread's work."""
    cdef double now = monotonic()
    seat.work = 0
    if seat.next_signal == 0:
        seat.next_signal = now + SECONDS_BETWEEN_SIGNALS
    if seat.job.cancelled or (seat.number == 0 and now > seat.next_signal):
        seat.next_signal = 0
        with gil:
            PyErr_CheckSignals()
            if seat.job.cancelled:
                raise InterruptedError("another thread of this call failed")
            if seat.job.team and seat.job.next < seat.job.total:
                recruit(seat.job)  # those that another call has finished with
    return 0


cdef int work(Seat* seat) except -1 nogil:
    cdef Job* job = seat.job
    cdef Py_ssize_t start, stop, length
    while True:
        enter(seat)
        start = job.next
        length = job.longest
        if job.n_threads > 1:
            # Stretches shrink towards the end, so that the threads finish together.
            length = min(length, (job.total - start) // (2 * job.n_threads))
        stop = job.next = start + min(job.total - start, max(1, length // job.unit) * job.unit)
        leave(seat)
        if start < stop:
            job.task(job.context, start, stop, seat)
        if stop == job.total:
            return 0
        poll(seat)


cdef void fail(Job* job, error) noexcept:
    job.cancelled = True
    (<list>job.errors).append(error)


cdef Seat* take_seat(Job* job, int number) except NULL:
    global spare_seats, n_spare_seats
    cdef Seat* seat = spare_seats
    if seat:
        spare_seats, n_spare_seats = seat.next_spare, n_spare_seats - 1
    else:
        seat = <Seat*>PyMem_RawCalloc(1, sizeof(Seat))
        if seat == NULL:
            raise MemoryError("could not allocate a thread's scratch")
    seat.job, seat.number, seat.work, seat.next_signal = job, number, 0, 0
    return seat


cdef void trim(Seat* seat, Py_ssize_t allowed) noexcept:
    cdef Py_ssize_t i, size = 0
    for i in range(N_BUFFERS):
        size += seat.buffers[i].size
    if size > allowed:
        for i in range(N_BUFFERS):
            PyMem_RawFree(seat.buffers[i].start)
            seat.buffers[i] = Buffer(NULL, 0)


cdef void return_seat(Seat* seat) noexcept:
    global spare_seats, n_spare_seats
    n_spare_seats += 1
    trim(seat, MAX_SPARE_BYTES if n_spare_seats <= MAX_STOCKED_SEATS else 0)
    seat.next_spare, spare_seats = spare_seats, seat


def release_scratch():
    """Free what is kept, so that the next search's memory can be measured whole."""
    cdef Seat* seat = spare_seats
    while seat:
        trim(seat, 0)
        seat = seat.next_spare


cdef int hire(int n_wanted) except -1:
    # The threading module's threads are greenlets under gevent, and must not block.
    while len(helpers) < n_wanted:
        helper = Helper()
        helpers.append(helper)
        if <long>PyThread_start_new_thread(serve, <void*>helper) == -1:
            helpers.pop()  # at a limit on threads; the caller can do it all
            break
        idle_helpers.append(helper)
    return 0


cdef int recruit(Job* job) except -1:
    cdef list team = <list>job.team
    cdef Helper helper
    while idle_helpers and len(team) < job.n_threads - 1:
        helper = idle_helpers[len(idle_helpers) - 1]
        helper.seat = take_seat(job, len(team) + 1)
        team.append(idle_helpers.pop())
        PyThread_release_lock(helper.offered)
    return 0


cdef int wait_for(Helper helper, Seat* seat) except -1 nogil:
    if PyThread_acquire_lock(helper.offered, NOWAIT_LOCK) or acquire_soon(helper.finished):
        return 0
    while not PyThread_acquire_lock_timed(
        helper.finished, <long long>(1e6 * SECONDS_BETWEEN_SIGNALS), False
    ):
        if not seat.job.cancelled:
            poll(seat)
    return 0


cdef int work_with_helpers(Seat* seat) except -1:
    cdef Job* job = seat.job
    cdef list team = [], errors = []
    cdef Helper helper
    hire(job.n_threads - 1)
    job.lock, job.team, job.errors = new_lock(), <void*>team, <void*>errors
    try:
        recruit(job)
        with nogil:
            work(seat)
    except BaseException as error:
        fail(job, error)
    while team:
        helper = team[len(team) - 1]
        try:
            with nogil:
                wait_for(helper, seat)
        except BaseException as error:
            fail(job, error)
        else:
            return_seat(helper.seat)
            idle_helpers.append(team.pop())
    PyThread_free_lock(job.lock)
    if errors:
        del errors[1:]
        raise errors.pop()
    return 0


cdef int share(
    Task task, void* context, Py_ssize_t total, Py_ssize_t unit, Py_ssize_t longest, int n_threads
) except -1:
    """Run `task` over range(total), in stretches of whole units and at most about `longest`.

    The first error, Ctrl-C included, ends the other threads' work and is raised.
    """
    n_threads = <int>min(<Py_ssize_t>n_threads, (total + unit - 1) // unit)
    cdef Job job = Job(task, context, 0, total, unit, longest, n_threads, False, NULL, NULL, NULL)
    cdef Seat* seat = take_seat(&job, 0)
    try:
        # While the interpreter exits, a helper that asked for the GIL would never come back.
        if n_threads > 1 and not is_finalizing():
            return work_with_helpers(seat)
        with nogil:
            return work(seat)
    finally:
        return_seat(seat)


cdef int call_function(void* context, Py_ssize_t start, Py_ssize_t stop, Seat* _) except -1 nogil:
    with gil:
        function, tasks, results = <tuple>context
        results[start] = function(tasks[start])
    return 0


def run_tasks(function, tasks, n_threads):
    """Map `function` over `tasks`, on the calling thread and up to `n_threads - 1` helpers."""
    results = [None] * len(tasks)
    context = (function, tasks, results)
    share(call_function, <void*>context, len(tasks), 1, 1, min(n_threads, len(tasks)))
    return results
