import pytest

from rlbake.base.errors import InputError
from rlbake.build.layers import layer_key
from rlbake.model.lock import BaseImage, Package, Patch
from rlbake.model.plan import MAX_LAYERS, make_plan, plan_from_labels
from rlbake.workspace import SHIPPED, Workspace

WORKSPACE = Workspace(SHIPPED)


@pytest.fixture(scope="module")
def vllm():
    return WORKSPACE.lock("vllm")


def package(name, size=1000):
    return Package(name=name, version="1", filename=f"{name}-1-py3-none-any.whl", size=size, sha256="1" * 64)


def new_layers(before, after):
    old = {layer_key(before, layer) for layer in make_plan(before).layers}
    return [layer.name for layer in make_plan(after).layers if layer_key(after, layer) not in old]


def with_packages(lock, *packages):
    kept = [each for each in lock.packages if each.name not in {new.name for new in packages}]
    return lock.model_copy(update={"packages": (*kept, *packages)})


@pytest.mark.parametrize("name", WORKSPACE.names())
def test_every_package_is_in_exactly_one_of_at_most_64_layers(name):
    lock = WORKSPACE.lock(name)
    plan = make_plan(lock, [addon.name for addon in lock.addons])
    placed = [each.name for layer in plan.layers if layer.kind == "wheels" for each in layer.packages]
    assert sorted(placed) == sorted(lock.versions())
    assert len(make_plan(lock).layers) <= MAX_LAYERS


def test_the_limit_holds_with_many_large_and_patched_packages_on_a_deep_base(vllm):
    crowd = with_packages(vllm, *(package(f"big{number}", 10**9 + number) for number in range(100)))
    patches = [Patch(package=f"big{number}", name="p", reason="r", diff="") for number in range(30)]
    base = BaseImage(reference="base", digest="sha256:" + "0" * 64, layers=20)
    plan = make_plan(crowd.model_copy(update={"patches": tuple(patches), "base_image": base, "system": None}))
    assert len(plan.layers) + base.layers == MAX_LAYERS


def test_another_transformers_changes_its_own_layer_and_the_lock_alone(vllm):
    assert new_layers(vllm, with_packages(vllm, package("transformers"))) == ["transformers", "lock"]


def test_one_more_small_package_changes_one_group(vllm):
    group, lock = new_layers(vllm, with_packages(vllm, package("newcomer")))
    assert (group.startswith("packages-"), lock) == (True, "lock")


def test_patched_packages_and_the_trainer_are_the_last_wheels_before_add_ons(vllm):
    names = [layer.name for layer in make_plan(vllm).layers if layer.kind == "wheels"]
    assert names[-5:] == ["vllm", "trl", "transformers", "verl", "flash-attn"]


def test_both_engines_begin_with_the_same_layers_up_to_torch(vllm):
    def start(lock):
        layers = make_plan(lock).layers
        return [
            layer_key(lock, layer) for layer in layers[: [each.name for each in layers].index("torch") + 1]
        ]

    assert start(vllm) == start(WORKSPACE.lock("sglang"))


def test_an_add_on_brings_its_suffix_and_variables(vllm):
    full, bare = make_plan(vllm), make_plan(vllm, ["flash-attn"])
    assert (full.tag, bare.tag) == (f"{bare.tag}-fa2", "rlbake/vllm:cu128-torch2.8-vllm0.11")
    assert full.env.keys() - bare.env.keys() == {"XFORMERS_IGNORE_FLASH_VERSION_CHECK"}
    assert bare.labels["dev.rlbake.without"] == "flash-attn"


@pytest.mark.parametrize("choice", [{}, {"without": ["flash-attn"]}, {"from_source": ["flash-attn"]}])
def test_an_images_labels_give_its_plan_back(vllm, choice):
    plan = make_plan(vllm, **choice)
    assert plan_from_labels(vllm, plan.labels) == plan


def test_an_unknown_add_on_gets_the_nearest_spelling(vllm):
    with pytest.raises(InputError) as raised:
        make_plan(vllm, ["flashattn"])
    assert raised.value.hint == "Did you mean 'flash-attn'?"


def test_the_driver_is_found_where_gke_mounts_it_and_the_stubs_only_by_the_linker(vllm):
    env = make_plan(vllm).env
    assert all("/usr/local/nvidia/lib64" in env[name] for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"))
    assert "stubs" not in env["LD_LIBRARY_PATH"]
    assert env["NVIDIA_REQUIRE_CUDA"] == "cuda>=12.0"


def test_a_variant_can_put_folders_in_front_of_a_search_path_or_replace_it(vllm):
    env = make_plan(vllm.model_copy(update={"env": {"PATH": "/mine:${PATH}", "LIBRARY_PATH": "/only"}})).env
    assert (env["PATH"], env["LIBRARY_PATH"]) == (f"/mine:{make_plan(vllm).env['PATH']}", "/only")
