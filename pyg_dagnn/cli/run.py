"""`pyg-dagnn run`: Python itself runs the script, with `startup` on its path.

So the script, and each Python that it starts, has us from its first line on, and
everything else about it is as it would be. `running` is our part in that process.
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from pyg_dagnn.cli import allocator
from pyg_dagnn.cli.running import FLAGS, IS_FIRST, STEPS

_FLAGS = ('routes', 'check', 'profile', 'extras_only')
_CAN_EXEC = os.name == 'posix'  # on Windows, the shell would not wait for the script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s [flag ...] (script.py | -m module) [argument ...]'
    parser.add_argument(
        '--compare',
        type=int,
        metavar='N',
        help='run N optimiser steps under python and here, and print times and losses',
    )
    parser.add_argument(
        '--profile', action='store_true', help='at the end, print where the time went'
    )
    parser.add_argument(
        '--extras-only',
        action='store_true',
        help="supply PyG's compiled extras, and change nothing else",
    )
    parser.add_argument(
        '--routes',
        action='store_true',
        help='at the end, print what was fused, and what stopped the rest',
    )
    parser.add_argument(
        '--check',
        action='store_true',
        help="at the end, compare each model's first call with and without us",
    )
    parser.add_argument(
        '-m', action='store_true', help='run a module, as python -m does'
    )
    parser.add_argument(
        'script', nargs=argparse.REMAINDER, help='and its own arguments'
    )


def run(args: argparse.Namespace) -> int:
    script = args.script[1:] if args.script[:1] == ['--'] else args.script
    if not script:
        raise ValueError('Name a script to run, or a module after -m.')
    command = [sys.executable, '-m' if args.m else '--', *script]
    flags = [name for name in _FLAGS if getattr(args, name)]
    if args.extras_only and (args.routes or args.check):
        raise ValueError('--extras-only leaves nothing for --routes or --check.')
    if args.compare is not None:
        return _compare(command, flags, args.compare)
    if args.is_whole_process and _CAN_EXEC:
        os.execve(sys.executable, command, _environment(flags))
    if args.is_whole_process:  # Ctrl-C reaches the script too, which may have to save
        signal.signal(signal.SIGINT, lambda *_: None)
    code = subprocess.call(command, env=_environment(flags))
    return ctypes.c_int(code).value  # Windows gives it unsigned, and takes it signed


def _environment(flags: list[str]) -> dict[str, str]:
    if not {'plain', 'extras_only'} & {*flags} and allocator.may_be_tuned():
        flags = [*flags, 'allocator']
    path = [str(Path(__file__).with_name('startup')), os.environ.get('PYTHONPATH')]
    return os.environ | {
        'PYTHONPATH': os.pathsep.join(filter(None, path)),
        'PYG_DAGNN_RUN': sys.prefix,
        FLAGS: ' '.join(flags),
        IS_FIRST: '1',
    }


def _compare(command: list[str], flags: list[str], count: int) -> int:
    from pyg_dagnn.cli.steps import SEED, Steps, side_by_side

    if count < 2:
        raise ValueError('--compare needs two steps at least, to time one.')
    if {*flags} - {'extras_only'}:
        raise ValueError('A report would slow the run of --compare. Ask for it apart.')

    def steps(flags: list[str]) -> Steps | str:
        """Or what went wrong."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, 'steps.json')
            env = (
                {'PYTHONHASHSEED': str(SEED)}
                | _environment(flags)
                | {STEPS: f'{count} {path}'}
            )
            done = subprocess.run(
                command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            found = Steps.load(path)
        if done.returncode and len(found.ends) < count:
            return 'it failed:\n' + done.stderr.decode(errors='replace').rstrip()
        return (
            found
            if len(found.ends) > 1
            else 'it took fewer than two steps of a torch.optim optimiser.'
        )

    if isinstance(ours := steps(flags), str):
        raise ValueError(f'Under run, {ours}')
    name, plain = 'python', steps(['plain'])
    if isinstance(plain, str):
        name, plain = 'python with our extras', steps(['extras_only'])
    if isinstance(plain, str):
        raise ValueError(f'Under python, {plain}')
    print(side_by_side(name, plain, ours))
    return 0
