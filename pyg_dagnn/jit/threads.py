"""Parallel loops on torch's own OpenMP threads.

A second pool, Numba's or Python's, would compete for cores with torch's workers,
which spin after each operation. Numba's also changes torch's thread count, dies
in a forked child and can abort when two Python threads enter it.
"""

import contextlib
import ctypes
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pyg_dagnn.internals import OPENMP, PID
from pyg_dagnn.jit import openmp

# In multiply-adds. Below this, moving rows between caches costs what threads save.
MIN_PARALLEL_WORK = 300_000

_entry = None  # without one, kernels run serially
with contextlib.suppress(OSError):  # a torch for Windows may have another runtime
    _entry = openmp.entry(ctypes.CDLL(OPENMP))
_SYMBOL = 'pyg_dagnn_parallel'
llvmlite.binding.add_symbol(_SYMBOL, _entry or 1)


def _was_forked() -> bool:
    """Before this package was imported. Of a bare `os.fork`, only Linux can tell."""
    is_worker = multiprocessing.parent_process() is not None
    if is_worker and multiprocessing.get_start_method(True) in ('fork', 'forkserver'):
        return True
    if sys.platform != 'linux':
        return False
    with contextlib.suppress(OSError):
        fields = Path('/proc/self/stat').read_bytes().rpartition(b')')[2].split()
        return bool(int(fields[6]) & 0x40)  # PF_FORKNOEXEC
    return False


_PID = None if _was_forked() else PID


def thread_count(work: int) -> int:
    """How many threads to use for this many multiply-adds."""
    # A forked child inherits OpenMP's records of its threads but not the threads.
    if work < MIN_PARALLEL_WORK or _entry is None or os.getpid() != _PID:
        return 1
    return torch.get_num_threads()


@intrinsic
def parallel_for(typing: Any, body: Any, tasks: Any, threads: Any, args: Any) -> Any:
    """Call `body(task, *args)` for each task in `range(tasks)`.

    Tasks are dealt out in turn, like cards, so repeated loops find their rows in
    the same core's cache.
    """
    call = typing.resolve_function_type(body, (types.int64, *args), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        i32, i64, opaque = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
        job = cgutils.make_anonymous_struct(builder, [i64(0), *values[1:]])
        worker = ir.Function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [opaque]),
            builder.module.get_unique_name('worker'),
        )
        worker.linkage = 'internal'

        # Each worker takes hands until none is left, so a team that is smaller
        # than requested still does every task.
        b = ir.IRBuilder(worker.append_basic_block())
        take, play, leave = (worker.append_basic_block() for _ in range(3))
        shared = b.bitcast(worker.args[0], job.type.as_pointer())
        taken, *fields = (cgutils.gep_inbounds(b, shared, 0, n) for n in range(4))
        count, hands, packed = (b.load(field) for field in fields)
        b.branch(take)
        b.position_at_end(take)
        hand = b.atomic_rmw('add', taken, i64(1), 'monotonic')
        b.cbranch(b.icmp_signed('<', hand, hands), play, leave)
        b.position_at_end(play)
        compiled = body.dispatcher.overloads[call.args]
        context.add_linking_libs([compiled.library])
        with cgutils.for_range_slice(b, hand, count, hands) as (task, _):
            arguments = [task, *cgutils.unpack_tuple(b, packed)]
            context.call_internal_no_propagate(b, compiled.fndesc, call, arguments)
        b.branch(take)
        b.position_at_end(leave)
        b.ret_void()

        data = builder.bitcast(cgutils.alloca_once_value(builder, job), opaque)
        kind = ir.FunctionType(ir.VoidType(), [worker.type, opaque, i32, i32])
        fork = cgutils.get_or_insert_function(builder.module, kind, _SYMBOL)
        many = builder.and_(*(builder.icmp_signed('>', n, i64(1)) for n in values[1:3]))
        with builder.if_else(many) as (team, alone):
            with team:
                builder.call(
                    fork, [worker, data, builder.trunc(values[2], i32), i32(0)]
                )
            with alone:
                builder.call(worker, [data])

    return types.void(body, types.int64, types.int64, args), generate
