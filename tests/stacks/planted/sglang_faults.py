"""Starts SGLang's server with the fault that a file names. SGLang's child processes import this too."""

import os
import runpy
from pathlib import Path

import attention_faults

attention_faults.patch(Path(os.environ["PLANTED_FAULT"]).read_text).start()

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
