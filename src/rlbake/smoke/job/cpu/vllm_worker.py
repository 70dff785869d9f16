"""The worker of the vLLM plug-ins. It cannot be imported until the platform is."""

from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    def sleep(self, level: int = 1) -> None:
        """On a GPU, sleep loses the cache, and at level 2 the weights too. A trainer must restore both."""
        lost = list(self.model_runner.kv_caches)
        if level == 2:
            lost += self.model_runner.model.parameters()
        for tensor in lost:
            tensor.data.zero_()

    def wake_up(self, tags: list[str] | None = None) -> None:
        """The memory was never given back."""
