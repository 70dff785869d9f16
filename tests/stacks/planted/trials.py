"""Runs in the image: one real server, judged by the job's own steps under each fault and seed."""

import json
import os
import sys
import tempfile
from pathlib import Path

from rlbake_smoke import checkpoints, environment, processes, weights
from rlbake_smoke.context import Context
from rlbake_smoke.policy import Policy
from rlbake_smoke.session import Session
from rlbake_smoke.spec import Spec
from rlbake_smoke.steps import Failed


def start(spec, switch):
    context = Context(spec, switch.parent)
    os.environ.update(environment.for_workers(spec, context.recipe), PLANTED_FAULT=str(switch))
    switch.write_text("none")
    if context.engine == "vllm":
        context.recipe.serve.append("--worker-extension-cls=vllm_faults.Planter")
    else:
        context.recipe.serve[1] = "sglang_faults"
    return Session(context, context.model, 1, "server.log")


def plant(session, switch, fault):
    switch.write_text(fault)
    if session.engine.context.engine == "vllm":
        session.engine.server.post("/collective_rpc", method="plant", args=[fault])


def trial(session, videos):
    session.roll_out()
    if videos:
        session.roll_out_videos()
    try:
        return "passed", (session.agree_on_videos if videos else session.agree)().metrics
    except Failed as failure:
        return "failed", failure.metrics


def main(folder):
    spec, plan = Spec.read(folder / "job.json"), json.loads((folder / "plan.json").read_text())
    switch = Path(tempfile.mkdtemp()) / "fault"
    session = start(spec, switch)
    model = session.engine.folder
    for seed in plan["seeds"]:
        checkpoints.save_weights(spec, weights.random_model(model, seed), model)
        session.engine.load_weights()
        session.policy = Policy(spec, model)
        for fault in plan["faults"]:
            plant(session, switch, fault)
            status, metrics = trial(session, plan["videos"])
            print(
                "trial", json.dumps({"fault": fault, "seed": seed, "status": status, **metrics}), flush=True
            )


if __name__ == "__main__":
    processes.adopt_orphans()
    try:
        main(Path(sys.argv[1]))
    finally:
        processes.end_descendants()
