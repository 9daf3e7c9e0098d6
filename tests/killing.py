"""Killing a process between two changes to files."""

import multiprocessing
import os
from itertools import count
from pathlib import Path


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def killed(job, step):
    """Whether a forked process that runs the job died, without any clean-up, before its step-th change to a file."""

    def child():
        steps = count()

        def mortal(function):
            return lambda *args, **kwargs: os._exit(9) if next(steps) == step else function(*args, **kwargs)

        os.replace, os.unlink = mortal(os.replace), mortal(os.unlink)
        Path.replace = lambda path, target: os.replace(path, target)  # noqa: PTH105  Python 3.10 binds it early.
        Path.unlink = lambda path, missing_ok=False: (not missing_ok or path.exists()) and os.unlink(path)  # noqa: PTH108
        job()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, 9)
    return process.exitcode == 9
