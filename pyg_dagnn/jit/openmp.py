"""The function that starts a team of torch's OpenMP threads.

GNU's and LLVM's runtimes export `GOMP_parallel`. Intel's, which torch has on Windows,
exports only `__kmpc_fork_call`. So kernels call the first, and there we supply it.
"""

import ctypes
import functools

import llvmlite.binding
from numba.core.codegen import CodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

_KMPC = '__kmpc_global_thread_num', '__kmpc_push_num_threads', '__kmpc_fork_call'
_GOMP_BY_KMPC = r"""
%place = type { i32, i32, i32, i32, [23 x i8]* }
%work = type void (i8*)*
%task = type void (i32*, i32*, %work, i8*)*
@text = constant [23 x i8] c";unknown;unknown;0;0;;\00"
@here = global %place { i32 0, i32 2, i32 0, i32 0, [23 x i8]* @text }

declare i32 @pyg_dagnn__kmpc_global_thread_num(%place*)
declare void @pyg_dagnn__kmpc_push_num_threads(%place*, i32, i32)
declare void @pyg_dagnn__kmpc_fork_call(%place*, i32, %task, ...)

define void @task(i32* %thread, i32* %member, %work %function, i8* %data) {
  call void %function(i8* %data)
  ret void
}

define void @parallel(%work %function, i8* %data, i32 %threads, i32 %flags) {
  %me = call i32 @pyg_dagnn__kmpc_global_thread_num(%place* @here)
  call void @pyg_dagnn__kmpc_push_num_threads(%place* @here, i32 %me, i32 %threads)
  call void (%place*, i32, %task, ...) @pyg_dagnn__kmpc_fork_call(
    %place* @here, i32 2, %task @task, %work %function, i8* %data)
  ret void
}
"""


def entry(runtime: ctypes.CDLL) -> int | None:
    """The address of a `GOMP_parallel`, or None if torch has no OpenMP."""
    return _address(runtime, 'GOMP_parallel') or by_kmpc(runtime)


def by_kmpc(runtime: ctypes.CDLL) -> int | None:
    if not all(_address(runtime, name) for name in _KMPC):
        return None
    with global_compiler_lock:
        return int(_compiled(runtime).get_pointer_to_function('parallel'))


@functools.cache  # or the code would be freed
def _compiled(runtime: ctypes.CDLL) -> CodeLibrary:
    for name in _KMPC:
        llvmlite.binding.add_symbol(f'pyg_dagnn{name}', _address(runtime, name))
    library = JITCPUCodegen('openmp').create_library('openmp')
    library.add_llvm_module(llvmlite.binding.parse_assembly(_GOMP_BY_KMPC))
    return library


def _address(runtime: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(runtime, name, 0), ctypes.c_void_p).value
