from support.layouts import read_layout

from rlbake.oci.compare import INSTALLER_METADATA, differences


def test_both_builders_make_the_same_vllm(rlbake, buildkit, tmp_path):
    images = []
    for builder in ("direct", "dockerfile"):
        options = ["--builder", builder, "--without", "flash-attn", "--no-load", "--oci", tmp_path / builder]
        rlbake("build", "vllm", *options).succeeded()
        images.append(read_layout(tmp_path / builder))

    assert images[0].config_digest != images[1].config_digest
    assert differences(*images, INSTALLER_METADATA) == []
