"""Runs steps one after another in this process, as the supervisor names them on stdin."""

import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from . import causes
from .context import Context
from .spec import Spec
from .steps import BY_NAME, Failed, NotRun


def attempt(name: str, context: Context) -> dict[str, Any]:
    module, _, function = BY_NAME[name].function.partition(":")
    try:
        passed = getattr(importlib.import_module(f".{module}", __package__), function)(context)
    except NotRun as reason:
        return {"status": "not-run", "reason": str(reason)}
    except Failed as failure:
        traceback.print_exc()
        return {"status": "failed", "reason": str(failure), "metrics": failure.metrics, "log": failure.log}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return {"status": "failed", "reason": causes.describe(error)}
    return {"status": "passed", "reason": passed.reason, "metrics": passed.metrics}


def main(spec: str, scratch: str) -> None:
    # Libraries print, and children inherit: move the two pipes out of their reach.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    context = Context(Spec.read(Path(spec)), Path(scratch))
    for line in requests:
        print(f"===== {line.strip()}", flush=True)
        print(json.dumps(attempt(line.strip(), context)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
