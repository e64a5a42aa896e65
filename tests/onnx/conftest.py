"""The devices that need a process of their own, each as the variables for that."""

import os
import subprocess

import pytest
from support import HERE


@pytest.fixture(scope="session")
def c_backend(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugins") / "libconveyor.so"
    headers = HERE / "../../crates/streamexec-abi/include"
    source = HERE / "../libraries/conveyor.c"
    build = ["cc", "-O1", "-shared", "-fPIC", "-pthread", "-I", headers, source, "-ldl"]
    subprocess.run([*build, '-DKERNEL_OPTIONS="-O1"', "-o", library], check=True)
    return {"STREAMEXEC_PLUGIN_PATH": library}


@pytest.fixture(scope="session")
def oclgrind(tmp_path_factory):
    vendors = tmp_path_factory.mktemp("vendors")
    (vendors / "a.icd").write_text("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    return {"OCL_ICD_VENDORS": vendors, "OCLGRIND_DATA_RACES": 1}


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Our stand-in for NVIDIA's driver, which interprets what the real NVRTC compiles."""
    drivers = tmp_path_factory.mktemp("drivers")
    for name in ["libcuda.so", "libcuda.so.1"]:
        (drivers / name).symlink_to(os.environ["STREAMEXEC_TEST_STAND_IN"])
    return {"LD_LIBRARY_PATH": drivers, "CUDA_VISIBLE_DEVICES": 0}
