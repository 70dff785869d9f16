"""Takes verl's Megatron actor through one update, with the calls that main_ppo makes.

Its arguments are a directory, the number of processes, and main_ppo's own. It reads batch.pt in that
directory, and writes results.pt. verl is imported late, so that the parent process does not wait for it.
"""

import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing

Rows = list[dict[str, Any]]


def _nested(tensors: list[Any]) -> Any:
    return torch.nested.as_nested_tensor(tensors, layout=torch.jagged)


def _batch(rows: Rows, settings: dict[str, Any], **columns: Any) -> Any:
    from verl.utils.tensordict_utils import get_tensordict

    responses = [row["response"] for row in rows]
    mask = _nested([torch.ones_like(response) for response in responses])
    columns |= {
        "prompts": _nested([row["prompt"] for row in rows]),
        "responses": _nested(responses),
        "input_ids": _nested([torch.cat([row["prompt"], row["response"]]) for row in rows]),
        "response_mask": mask,
        "loss_mask": mask,
        "multi_modal_inputs": [row["images"] for row in rows],
    }
    return get_tensordict(columns, {"temperature": 1.0} | settings)


def _log_probs(worker: Any, rows: Rows) -> Any:
    from verl.workers.utils.padding import no_padding_2_padding

    batch = _batch(rows, {"calculate_entropy": True, "compute_loss": False})
    output = worker.compute_log_prob(batch)
    # Only the first process gets an output, and the update needs it in each.
    shared = [None if output is None else no_padding_2_padding(output["log_probs"], batch).float()]
    torch.distributed.broadcast_object_list(shared, src=0)
    return shared[0]


def _update(worker: Any, rows: Rows, log_probs: Any) -> Any:
    sizes = {"global_batch_size": len(rows), "mini_batch_size": len(rows)}
    advantages = _nested([row["advantages"] for row in rows])
    old = _nested(list(log_probs))
    return worker.update_actor(
        _batch(rows, sizes, old_log_probs=old, ref_log_prob=old, advantages=advantages)
    )


def _exported(worker: Any) -> dict[str, Any]:
    """The weights as the inference engine would get them."""
    weights, _ = worker.actor.engine.get_per_tensor_param()
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights}


def run(rank: int, processes: int, folder: Path, arguments: list[str]) -> None:
    from rlbake_smoke.verl_trainer import composed
    from verl.utils import device, tensordict_utils
    from verl.workers.engine_workers import ActorRolloutRefWorker

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(processes))
    # The processes meet through a file, which opens no port. verl only requires that an address is set.
    os.environ.update(
        DIST_INIT_METHOD=(folder / "meeting").as_uri(), MASTER_ADDR="127.0.0.1", MASTER_PORT="0"
    )
    device.get_torch_device().set_device(rank)
    rows = torch.load(folder / "batch.pt")
    worker = ActorRolloutRefWorker(composed(arguments).actor_rollout_ref, role="actor")
    worker.init_model()
    before, log_probs = _exported(worker), _log_probs(worker, rows)
    output = _update(worker, rows, log_probs)
    after = _exported(worker)
    if rank == 0:
        (norm,) = tensordict_utils.get(output, "metrics")["grad_norm"]
        results = {"before": before, "log_probs": log_probs, "grad_norm": float(norm), "after": after}
        torch.save(results, folder / "results.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[2])
    torch.multiprocessing.spawn(run, (count, Path(sys.argv[1]), sys.argv[3:]), nprocs=count)
