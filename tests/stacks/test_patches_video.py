"""The transformers patch, in real images: two videos of one size and different lengths."""

import pytest
from support.torch_stack import write_variant

from rlbake.engine import RunRequest

TWO_VIDEOS = """
import torch, transformers

torch.manual_seed(0)
videos = [torch.randint(0, 256, (frames, 3, 224, 392), dtype=torch.uint8) for frames in (8, 4)]
processor = transformers.Qwen2VLVideoProcessor()
together = processor(videos=videos, return_tensors="pt")
apart = [processor(videos=[video], return_tensors="pt")["pixel_values_videos"] for video in videos]
same = torch.equal(together["pixel_values_videos"], torch.cat(apart))
print(transformers.__version__, together["video_grid_thw"].tolist(), same)
"""


@pytest.fixture
def two_videos(engine, rlbake, tmp_path):
    built = []

    def run(more):
        write_variant(tmp_path, "video", ["transformers==4.52.0", "torchvision", "pillow"], more)
        rlbake("lock", "video", "--no-check", cwd=tmp_path).succeeded()
        built.append(rlbake("build", "video", "--no-check", "--json", cwd=tmp_path).succeeded().json)
        return engine.run(RunRequest(built[-1]["tag"], ["python", "-c", TWO_VIDEOS], time_limit=600))

    yield run
    for image in built:
        engine.untag(image["tag"])
        engine.untag(image["fixed_tag"])


def test_transformers_4_52_0_fails_on_them_and_passes_with_the_patch(two_videos):
    plain = two_videos("")
    assert plain.exit_code == 1
    assert "in group_videos_by_shape" in plain.output
    assert "stack expects each tensor to be equal size" in plain.output

    patched = two_videos('patches = ["transformers/group-videos-by-frame-count"]')
    assert patched.exit_code == 0, patched.output
    assert patched.stdout.splitlines()[-1] == "4.52.0 [[4, 16, 28], [2, 16, 28]] True"
