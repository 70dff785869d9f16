"""The loop of RL training, against one live server: roll out, compare, update, push, compare again."""

from pathlib import Path

from . import checkpoints, processes
from .context import Context
from .steps import STEPS, Failed, Metrics, NotRun, Passed


def _start(context: Context, gpus: int = 1, log: str = "server.log", model: Path | None = None) -> None:
    engine = context.require_engine()
    if not context.on_gpu and not context.recipe.engine_plugins:
        raise NotRun(f"needs a GPU: there is no CPU plug-in for {engine} {context.versions[engine]}")
    from .session import Session

    context.session = Session(context, model or context.model, gpus, log)


def serve(context: Context) -> Passed:
    _start(context)
    return context.session.roll_out()


def serve_video(context: Context) -> Passed:
    return context.session.roll_out_videos()


def agree(context: Context) -> Passed:
    return context.session.agree()


def agree_video(context: Context) -> Passed:
    return context.session.agree_on_videos()


def ppo_step(context: Context) -> Passed:
    return context.session.train()


def sync(context: Context) -> Passed:
    return context.session.push()


def _megabytes(context: Context) -> dict[str, float]:
    used = {"memory": processes.memory_of(context.session.engine.server.process.pid) / 1e6}
    if context.on_gpu:
        import torch

        # All that is in use on the GPU, less this process's tensors. In a container the driver
        # cannot say which process holds what.
        free, total = torch.cuda.mem_get_info()
        used["gpu_memory"] = (total - free - torch.cuda.memory_reserved()) / 1e6
    return used


def more_rounds(context: Context) -> Passed:
    rounds, session = context.spec.rounds, context.session
    if rounds < 2:
        raise NotRun("--rounds was not given")
    videos = (session.roll_out_videos, session.agree_on_videos) if session.prompter.takes_videos else ()
    used = [_megabytes(context)]
    for number in range(2, rounds + 1):
        try:
            for action in (session.roll_out, *videos, session.agree, session.train, session.push):
                action()
        except Failed as failure:
            raise Failed(f"{failure} (in round {number})", failure.metrics, failure.log) from failure
        used.append(_megabytes(context))
    metrics = {f"{key}_mb_round_{n}": mb for n, row in enumerate(used, 1) for key, mb in row.items()}
    growth = {key: (used[-1][key] - used[0][key]) / (rounds - 1) for key in used[0]}
    words = " and ".join(f"{key.replace('gpu_', 'GPU ')} by {mb:+.1f} MB" for key, mb in growth.items())
    metrics |= {f"{key}_mb_growth_per_round": mb for key, mb in growth.items()}
    return Passed(f"{rounds} rounds; each changed the server's {words}", metrics)


def _serve_and_agree(context: Context, name: str) -> Metrics:
    folder = checkpoints.prepare(context.spec, name, context.scratch / name)
    _start(context, log=f"server-{name}.log", model=folder)
    session = context.session
    try:
        session.roll_out()
        metrics = session.agree().metrics
        if session.prompter.takes_videos:
            session.roll_out_videos()
            metrics |= {f"video_{key}": value for key, value in session.agree_on_videos().metrics.items()}
        return metrics
    finally:
        session.engine.server.stop()


def serve_others(context: Context) -> Passed:
    """Experts, linear attention and each head size have kernels of their own, so one model is not enough."""
    spec, engine = context.spec, context.require_engine()
    others = {
        name: family
        for name, family in spec.tiny_models.items()
        if family in spec.families and name != spec.model
    }
    if not others:
        raise NotRun("the declared families have no other tiny model")
    if not context.on_gpu and len(spec.steps) == len(STEPS):
        raise NotRun("on a CPU, it runs only with --only serve-others")
    skipped = [name for name, family in others.items() if family in context.recipe.gpu_only]
    served = [name for name in others if name not in skipped]
    gap = f"{engine}'s CPU plug-in has no kernels for {', '.join(skipped)}"
    if not served:
        raise NotRun(f"needs a GPU: {gap}")
    metrics: Metrics = {}
    for name in served:
        try:
            metrics |= {f"{name}/{key}": value for key, value in _serve_and_agree(context, name).items()}
        except Failed as failure:
            raise Failed(f"{failure} (with {name})", failure.metrics, failure.log) from failure
    return Passed(f"the server agrees on {', '.join(served)}" + (f" ({gap})" if skipped else ""), metrics)


def tensor_parallel(context: Context) -> Passed:
    _start(context, gpus=2, log="server-parallel.log")
    context.session.roll_out()
    agreed = context.session.agree()
    return Passed(f"a server on 2 GPUs: {agreed.reason}", agreed.metrics)
