"""The `pyg-dagnn` command: arguments, printing and exit codes."""

import argparse
import contextvars
import importlib
import io
import sys
from typing import NoReturn

from pyg_dagnn.cli import signals

COMMANDS = {
    'run': 'run a PyG script faster, and with the compiled extras supplied',
    'train': "learn nodes' classes or values, on a built-in graph or on your own",
    'predict': "predict for a graph's nodes with a saved model",
    'embed': 'learn a vector for each node from the edges alone',
    'partition': 'cut a graph into shards for training under torchrun',
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f'{self.prog}: {message} (see --help)\n')


def main(arguments: list[str] | None = None) -> int:
    is_command = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack users' text
        sys.stdout.reconfigure(errors='backslashreplace')
    parser = Parser(prog='pyg-dagnn', description='Deep graph networks for PyG.')
    commands = parser.add_subparsers(dest='command', required=True)
    try:
        for name, summary in COMMANDS.items():
            # Without abbreviations, a new flag never breaks an old command line.
            command = commands.add_parser(
                name, help=summary, description=summary, allow_abbrev=False
            )
            if arguments[:1] == [name]:  # only now is torch imported
                module = importlib.import_module(f'{__name__}.{name}')
                module.add_arguments(command)
                command.set_defaults(run=module.run)
        args = parser.parse_args(arguments)
        args.is_whole_process = is_command
        return contextvars.copy_context().run(_run, args) or 0
    except KeyboardInterrupt:
        return _fail('interrupted', 130)
    except OSError as error:
        return _fail(f'{error.filename}: {error.strerror}' if error.filename else error)
    except (ValueError, ModuleNotFoundError) as error:
        return _fail(error, getattr(error, 'exit_code', 1))
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        return _fail(f'out of memory. {error}')


def _run(args: argparse.Namespace) -> int | None:
    if args.command == 'run':  # whose script has its own imports and signals
        return args.run(args)
    from pyg_dagnn.data.messages import AS_FLAGS
    from pyg_dagnn.training.runs import WHILE_WORKERS_START

    AS_FLAGS.set(True)
    WHILE_WORKERS_START.set(signals.while_workers_start)
    with signals.unwinding():
        return args.run(args)


def _is_out_of_memory(error: Exception) -> bool:
    # Only on a GPU does torch give this its own type.
    torch, texts = sys.modules.get('torch'), ('DefaultCPUAllocator', 'std::bad_alloc')
    kinds = (MemoryError, getattr(torch, 'OutOfMemoryError', MemoryError))
    return isinstance(error, kinds) or any(text in str(error) for text in texts)


def _fail(problem: object, code: int = 1) -> int:
    line = ' '.join(str(problem).splitlines())
    sys.stderr.write(f'pyg-dagnn: {line}\n')  # at once: other processes may write too
    return code
