"""`pyg-dagnn run`: Python itself runs the script, with `startup` on its path.

So the script, and each Python that it starts, has us from its first line on, and
everything else about it is as it would be. `running` is our part in that process.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from pyg_dagnn.cli.running import IS_FIRST, REPORTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        '%(prog)s [--routes] [--check] (script.py | -m module) [argument ...]'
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
    path = [str(Path(__file__).with_name('startup')), os.environ.get('PYTHONPATH')]
    environment = os.environ | {
        'PYTHONPATH': os.pathsep.join(filter(None, path)),
        'PYG_DAGNN_RUN': sys.prefix,
        REPORTS: ' '.join(name for name in ('routes', 'check') if getattr(args, name)),
        IS_FIRST: '1',
    }
    if args.is_whole_process and os.name == 'posix':
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
