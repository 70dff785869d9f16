"""Which GPUs, drivers and processors a stack suits, on real shared libraries that the test compiles."""

from pathlib import Path

import pytest
from support.checking import Bench, seen
from support.libraries import INIT, fat_binary

from rlbake import check
from rlbake.check import tables
from rlbake.check.native.kernels import runs_on
from rlbake.model.lock import CondaFile, Lock, Patch
from rlbake.model.plan import make_plan
from rlbake.workspace import SHIPPED

FA2 = "vllm_flash_attn/_vllm_fa2_C.abi3.so"
COMPAT = CondaFile(
    name="cuda-compat-impl",
    version="595.45.04",
    filename="c",
    sha256="0" * 64,
    subdir="linux-64",
    prefix="cuda",
)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def kernels(bench, program):
    return lambda *targets, needs=(): bench.compile(
        program("gcc"), "_C.so", fat_binary(*targets) + INIT, *needs
    )


@pytest.fixture
def vllm(bench, kernels):
    """As in the real 0.11.0, one library has machine code for Hopper and another has only PTX."""
    files = {"_C.abi3.so": kernels("sm_80", "sm_90", "sm_100"), FA2: kernels("sm_80", "compute_80/8.7")}
    bench.add("vllm", files, "0.11.0")
    bench.add("torch", {"version.py": "cuda = '12.8'"})


def locked(bench, options=None, **fields):
    options = check.Options(known_faults=False, **options or {})
    report = check.check_lock(bench.lock(**{"cuda": "12.8"} | fields), bench.store, options=options)
    return [(finding.severity, finding.symbol) for finding in report.findings]


@pytest.mark.parametrize(
    ("target", "runs", "fails"),
    [
        ("sm_80", [80, 86, 89], [75, 90]),
        ("sm_90a", [90], [89, 100]),
        ("sm_100a", [100], [103, 120]),
        ("sm_100f", [100, 103], [90, 120]),
        ("compute_90", [90, 100, 120], [89]),
        ("compute_90a", [90], [100]),
        ("compute_100f", [100, 103], [120]),
    ],
)
def test_where_each_kind_of_gpu_code_runs(target, runs, fails):
    assert [gpu for gpu in runs + fails if runs_on(target, gpu)] == runs


def test_code_for_one_gpu_alone_is_read_as_that(bench, kernels):
    bench.add("app", {"_C.so": kernels("sm_100a")})
    assert bench.pins(gpus=("B200",)).findings == ()
    assert seen(bench.pins(gpus=("B300",)).errors) == [("native-abi", "sm_103")]


@pytest.mark.parametrize(
    ("gpu", "driver", "runs"),
    [
        ("H100", "550.54", False),
        ("H100", "12.6", False),
        ("H100", "570.86", True),
        ("H100", "12.8", True),
        ("A100", "550.54", True),
    ],
)
def test_ptx_needs_the_driver_of_its_own_toolkit(bench, vllm, gpu, driver, runs):
    findings = bench.pins(gpus=(gpu,), driver=driver, known_faults=False).findings
    assert [(f.severity, f.where) for f in findings] == ([] if runs else [("error", f"vllm/{FA2}")])
    assert all(
        f.explains("CUDA error: the provided PTX was compiled with an unsupported toolchain.")
        for f in findings
    )


def test_ptx_that_is_newer_than_the_table_is_too_new_for_its_drivers(bench, kernels):
    bench.add("app", {"_C.so": kernels("compute_80/19.0")})
    assert seen(bench.pins(gpus=("H100",), driver="595").errors) == [("driver", "ptx.sm_90")]


def test_a_lock_is_judged_by_the_oldest_driver_that_it_admits(bench, vllm):
    gpus = ("8.0", "9.0", "10.0")
    # No driver before 570 runs a 10.0 GPU at all.
    assert locked(bench, gpus=gpus) == [("warning", "ptx.sm_90")]
    assert locked(bench, {"driver": "550"}, gpus=gpus[:2]) == [("error", "ptx.sm_90")]
    assert locked(bench, gpus=gpus, driver=570) == []
    assert locked(bench, {"driver": "550"}, gpus=gpus[:1], driver=570) == [("error", "torch._C._cuda_init")]
    assert locked(bench, {"driver": "550"}, gpus=gpus, toolchain=(COMPAT,)) == []


def test_a_patch_that_avoids_a_library_is_taken_into_account(bench, vllm):
    diff = "--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+pass\n"
    patch = Patch(package="vllm", name="vision-attention-without-ptx", reason="", diff=diff)
    assert locked(bench, {"driver": "550"}, gpus=("9.0",), patches=(patch,)) == []


def test_a_patch_is_advised_only_for_the_release_that_it_fits(bench, kernels):
    for version, advised in (("0.11.0", True), ("0.12.0", False)):
        bench.add("vllm", {FA2: kernels("sm_80", "compute_80/8.8")}, version)
        (finding,) = bench.pins(gpus=("H100",), driver="570", known_faults=False).errors
        assert "575" in finding.advice and ("patch" in finding.advice) == advised


def test_the_table_names_only_shipped_patches():
    named = [entry["patch"] for entry in tables.table("native")["kernels"] if "patch" in entry]
    assert named and all((SHIPPED / "patches" / f"{name}.patch").is_file() for name in named)


def test_one_library_without_code_for_the_gpu_is_not_excused_by_another(bench, kernels):
    files = {
        "/sgl_kernel/sm100/common_ops.abi3.so": kernels("sm_80", "sm_100a"),
        "/sgl_kernel/flash_ops.abi3.so": kernels("sm_80", "sm_90a"),
        "/sgl_kernel/flashmla_ops.abi3.so": kernels("sm_90a"),
    }
    bench.add("sgl-kernel", files, "0.3.16.post4")
    assert bench.pins(gpus=("A100", "H100")).findings == ()
    (finding,) = bench.pins(gpus=("B200",)).errors
    assert finding.explains("ValueError: The 'fa3' backend is not supported on Blackwell GPUs")
    assert locked(bench, gpus=("10.0",)) == [("warning", "sm_100")]


def test_a_library_that_may_be_an_alternative_gives_a_warning(bench, kernels):
    bench.add("app", {"ampere.so": kernels("sm_80"), "hopper.so": kernels("sm_90a")})
    assert [(f.severity, f.where) for f in bench.pins(gpus=("H100",)).findings] == [
        ("warning", "app/ampere.so")
    ]


def test_with_no_torch_the_driver_is_judged_by_the_runtime_that_a_library_needs(bench, kernels, program):
    bench.compile(program("gcc"), "libcudart.so.13", "")
    bench.add("app", {"_C.so": kernels("sm_90", needs=["libcudart.so.13"])})
    assert [finding.kind for finding in bench.pins(driver="570").errors] == ["driver"]
    assert bench.pins(driver="580").status == "passed"


@pytest.mark.parametrize(
    ("built_for", "severities"),
    [("'12.8'", []), ("'13.0'", ["error"]), ("'12.6'", ["warning"]), ("None", ["warning"])],
)
def test_the_variants_cuda_is_compared_with_torchs(bench, built_for, severities):
    bench.add("torch", {"version.py": f"cuda = {built_for}"})
    assert locked(bench) == [(severity, "torch.version.cuda") for severity in severities]


def test_a_driver_older_than_the_cuda_needs_the_forward_compatibility_libraries(bench):
    bench.add("torch", {"version.py": "cuda = '13.0'"})
    assert locked(bench, cuda="13.0", driver=535) == [("error", "torch._C._cuda_init")]
    assert locked(bench, cuda="13.0", driver=535, toolchain=(COMPAT,)) == []


def test_a_stated_driver_reaches_the_labels_and_the_container_toolkit():
    lock = Lock.read(Path(SHIPPED, "lockfiles/vllm/lock.json"))
    assert make_plan(lock).env["NVIDIA_REQUIRE_CUDA"] == "cuda>=12.0"
    plan = make_plan(lock.model_copy(update={"driver": 570}))
    assert (plan.labels["dev.rlbake.driver-floor"], plan.env["NVIDIA_REQUIRE_CUDA"]) == ("570", "driver>=570")


def test_a_grace_machine_is_said_to_be_arm64(bench):
    bench.add("app", "")
    assert locked(bench, {"gpus": ("NVIDIA GH200 480GB",)}) == [("error", "arm64")]
    assert locked(bench, {"gpus": ("H200", "B200")}) == []
    (gap,) = bench.pins(gpus=("GB200",)).not_analysed
    assert "arm64" in gap.reason
