from rlbake.image.compare import INSTALLER_METADATA, differences
from rlbake.image.oci import read_layout


def test_both_builders_make_the_same_vllm(rlbake, buildkit, tmp_path):
    built = {}
    # The direct build comes last, so that the moving tag ends on its image.
    for builder in ("dockerfile", "direct"):
        options = ["--builder", builder, "--without", "flash-attn", "--oci", tmp_path / builder]
        built[builder] = rlbake("build", "vllm", "--json", *options).succeeded().json
    buildkit.untag(built["dockerfile"]["fixed_tag"])

    images = [read_layout(tmp_path / builder) for builder in built]
    assert images[0].config_digest != images[1].config_digest
    assert differences(*images, INSTALLER_METADATA) == []
