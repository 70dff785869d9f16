"""The trainer's steps: run the command that trainers/NAME.toml gives, and judge it."""

import importlib
import importlib.util
import json
import os
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import causes, environment, recipes, training_results
from .context import Context
from .steps import Failed, Metrics, NotRun, Passed

PROMPTS = 2
_LOG = "trainer-command.log"
_ROW = {"prompt": [{"role": "user", "content": "<question>"}], "image": "<image-file>"}


def _require_trainer(context: Context) -> None:
    name = context.spec.trainer
    if not name:
        raise NotRun("the stack holds no known trainer, and the variant names none")
    if missing := environment.missing_trainer_modules(context.spec):
        raise NotRun(f"{missing[0]} is not installed: give a checkout of {name} with --editable")


def _call(function: str, context: Context) -> Passed:
    module, _, name = function.partition(":")
    passed: Passed = getattr(importlib.import_module(environment.own_or_given(module)), name)(context)
    return passed


def _data_file(context: Context) -> Path:
    return context.scratch / "data" / (context.recipe.data_file or "data.jsonl")


def _filled(template: Any, values: Mapping[str, object]) -> Any:
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    return recipes.fill([template], **values)[0] if isinstance(template, str) else template


def _write_data(context: Context) -> None:
    path = _data_file(context)
    path.parent.mkdir(exist_ok=True)
    template = context.recipe.row or _ROW
    rows = []
    for index in range(PROMPTS):
        image = path.with_name(f"image-{index}.png")
        if "<image-" in json.dumps(template):
            from . import media

            media.picture(index).save(image)
        question = "What colour is this?" + " Say it." * index
        rows.append(_filled(template, {"question": question, "image-file": image, "image-name": image.name}))
    if path.suffix == ".parquet":
        import pandas

        pandas.DataFrame(rows).to_parquet(path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _fill(context: Context, words: Sequence[str]) -> list[str]:
    values: dict[str, object] = {
        "data": _data_file(context),
        "data-dir": _data_file(context).parent,
        "reward": working_directory(context) / "smoke_reward.py",
        "output": context.scratch / "output",
        "dtype": context.spec.dtype,
        "prompts": PROMPTS,
    }
    # Each of the others needs something that a plain command may do without.
    asked = " ".join(words)
    if "<model>" in asked:
        values["model"] = context.model
    if "<patch>" in asked or "<model-type>" in asked:
        config = json.loads((context.model / "config.json").read_text())
        values["model-type"] = config["model_type"]
        values["patch"] = config.get("vision_config", {}).get("patch_size", 14)
    if "<engine>" in asked:
        values["engine"] = context.require_engine()
    if "<gpus>" in asked:
        values["gpus"] = min(context.require_gpus(0), 2) or 1
    if "<checkout>" in asked:
        if not context.spec.editable:
            raise NotRun("the command needs a checkout: give one with --editable")
        values["checkout"] = context.spec.editable
    return recipes.fill(words, **values)


def working_directory(context: Context) -> Path:
    """Where the command runs: a writable copy of the trainer's `files`, and the sample reward."""
    folder = context.scratch / "run"
    if not folder.exists():
        folder.mkdir()
        shutil.copyfile(Path(__file__).with_name("sample_reward.py"), folder / "smoke_reward.py")
        if environment.TRAINER_FILES.is_dir():
            shutil.copytree(environment.TRAINER_FILES, folder, dirs_exist_ok=True)
    return folder


def _environment(context: Context) -> dict[str, str]:
    recipe = context.recipe
    env = os.environ | recipe.engine_env | recipe.trainer_env
    env |= environment.plugged_in([*recipe.engine_plugins, *recipe.trainer_plugins], context.scratch)
    env["PYTHONPATH"] = os.pathsep.join([str(working_directory(context)), env.get("PYTHONPATH", "")])
    # Unless this file is in its home, Ray calls the cloud metadata services as it starts.
    home = context.scratch / "home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return env | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


def run(context: Context, command: Sequence[str], log_name: str = _LOG) -> str:
    """Run a trainer's command, with the recipe's variables and plug-ins, and return what it printed."""
    program = sys.executable if command[0] == "python" else command[0]
    log = context.logs / log_name
    with log.open("w") as file:
        print("$", shlex.join(command), file=file, flush=True)
        start = file.tell()
        code = subprocess.call(
            [program, *command[1:]],
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=working_directory(context),
            env=_environment(context),
            start_new_session=True,
        )
    output = causes.tail(log, start)
    if code:
        raise Failed(causes.cause_first(output, f"the trainer {causes.ending(code)}"), log=log.name)
    return output


def configuration(context: Context) -> Passed:
    _require_trainer(context)
    recipe = context.recipe
    if recipe.config_function:
        return _call(recipe.config_function, context)
    if not recipe.command:
        raise NotRun(f"trainers/{context.spec.trainer}.toml has no `command` for these versions")
    if not (recipe.metrics or recipe.weights or recipe.step_function):
        raise Failed(
            f"trainers/{context.spec.trainer}.toml gives neither `metrics` nor `weights`, "
            "so nothing would show that its command trains"
        )
    _write_data(context)
    program = _fill(context, [*recipe.command, *recipe.arguments])[0]
    if not shutil.which(working_directory(context) / program if "/" in program else program):
        raise Failed(f"the command starts with '{program}', and there is no such program")
    if recipe.config_command:
        run(context, _fill(context, [*recipe.config_command, *recipe.arguments]), "trainer-config.log")
        return Passed(f"{context.spec.trainer} accepts the settings")
    return Passed(f"the data is written, and '{program}' is there to start {context.spec.trainer}")


def own_model(context: Context) -> Passed:
    if not context.recipe.model_function:
        raise NotRun(f"trainers/{context.spec.trainer}.toml has no `model-function`")
    return _call(context.recipe.model_function, context)


def _judge_weights(context: Context, metrics: Metrics) -> str:
    pattern = working_directory(context) / _fill(context, [context.recipe.weights])[0]
    files = Path("/").glob(f"{pattern.relative_to('/')}/*.safetensors")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    if newest is None:
        raise Failed(f"the trainer saved no .safetensors file in {context.recipe.weights}", metrics, _LOG)
    after = training_results.load_weights(newest.parent)
    changed = training_results.moved(training_results.load_weights(context.model), after)
    metrics |= {"tensors": len(after), "tensors moved": len(changed)}
    if fault := training_results.weights_fault(after, changed, context.recipe.must_move):
        raise Failed(fault, metrics, _LOG)
    parts = (f", {sum(part in name for name in changed)} in '{part}'" for part in context.recipe.must_move)
    return f"{len(changed)} of {len(after)} tensors moved{''.join(parts)}"


def train(context: Context) -> Passed:
    recipe = context.recipe
    if recipe.not_run:
        raise NotRun(recipe.not_run)
    if recipe.step_function:
        return _call(recipe.step_function, context)
    output = run(context, _fill(context, [*recipe.command, *recipe.arguments]))
    values = {name: training_results.values_of(name, output) for name in recipe.metrics}
    metrics = {name: numbers[-1] for name, numbers in values.items() if numbers}
    if fault := training_results.metrics_fault(recipe.metrics, values):
        raise Failed(fault, metrics, _LOG)
    shown = [f"{name} {value:.2g}" for name, value in metrics.items()]
    if recipe.weights:
        shown.insert(0, _judge_weights(context, metrics))
    return Passed(f"{context.spec.trainer} trained: {'; '.join(shown)}", metrics)
