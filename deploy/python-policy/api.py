"""The policy API's messages, compiled from learner.proto on import.

The proto is looked for beside this file, then in Dunlin's source tree.
"""

import importlib
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

try:
    import grpc
    from grpc_tools import protoc
except ImportError as error:
    sys.exit(f"{error}; install python3-grpcio and python3-grpc-tools, "
             "and run this with /usr/bin/python3")

__all__ = ["grpc", "pb"]


def _compile() -> ModuleType:
    here = Path(__file__).resolve().parent
    for folder in (here, here.parent.parent / "proto/dunlin/learner/v1"):
        if (folder / "learner.proto").is_file():
            break
    else:
        sys.exit(f"learner.proto is missing; copy it into {here}")
    with tempfile.TemporaryDirectory() as out:
        if protoc.main(["protoc", f"-I{folder}", f"--python_out={out}",
                        str(folder / "learner.proto")]) != 0:
            sys.exit("cannot compile learner.proto")
        sys.path.insert(0, out)
        try:
            return importlib.import_module("learner_pb2")
        finally:
            sys.path.remove(out)


if TYPE_CHECKING:
    import learner_pb2 as pb
else:
    pb = _compile()
