# The Spack recipe. docs/reference/packaging.md says how to use it, and how far it has been checked.

from pathlib import Path

from spack_repo.builtin.build_systems.cmake import CMakeBuilder, CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage

from spack.package import (
    EnvironmentModifications,
    conflicts,
    depends_on,
    license,
    variant,
    version,
)


class Steptune(CMakePackage, CudaPackage):
    """Finds the fastest training step within a memory budget, by timing plans over MPI ranks."""

    # The clone that this recipe lies in.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("Apache-2.0")

    version("main", branch="main")

    variant("python", default=True, description="Make the Python package importable")
    variant("torch", default=False, when="+python", description="Bring PyTorch, for --torch")

    depends_on("c", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("mpi", type=("build", "link", "run"))  # At run time, for its mpirun.
    depends_on("hdf5@1.10: +hl ~mpi")  # Only rank 0 writes.
    depends_on("onednn@2.6: cpu_runtime=omp")  # steptune sets its threads through OpenMP.
    depends_on("sleef@3.5.1:")
    depends_on("jansson@2.14:")
    depends_on("xxhash@0.8.1:")
    depends_on("libyaml@0.2.5:")
    depends_on("liblzf")

    depends_on("cxx", type="build", when="+cuda")
    depends_on("cuda@12:13", when="+cuda")
    depends_on("cudnn@9.2:", when="+cuda")
    for cuda_arch in CudaPackage.cuda_arch_values:
        depends_on(f"nccl +cuda cuda_arch={cuda_arch}", when=f"+cuda cuda_arch={cuda_arch}")
        if int(cuda_arch.rstrip("af")) < 80:
            conflicts(f"cuda_arch={cuda_arch}", when="+cuda", msg="The GPU must be sm_80 or later")
    conflicts("cuda_arch=none", when="+cuda", msg="Name the GPU, as in cuda_arch=90")

    depends_on("python@3.10:", type="run", when="+python")
    depends_on("py-cloudpickle@3:", type="run", when="+python")
    depends_on("py-h5py@3.7: ~mpi", type="run", when="+python")
    depends_on("py-matplotlib@3.6:", type="run", when="+python")
    depends_on("py-numpy", type="run", when="+python")
    depends_on("py-pandas@2:", type="run", when="+python")
    depends_on("py-tqdm@4.66:", type="run", when="+python")
    depends_on("py-torch@2.9:", type="run", when="+torch")

    def cmake_args(self) -> "list[str]":  # Quoted, since Spack runs on Python 3.6.
        arguments = [
            self.define("MPI_C_COMPILER", self.spec["mpi"].mpicc),
            self.define_from_variant("STEPTUNE_CUDA", "cuda"),
        ]
        if self.spec.satisfies("+cuda"):
            arguments.append(CMakeBuilder.define_cuda_architectures(self))
        return arguments

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+python"):
            env.prepend_path("PYTHONPATH", self.prefix.share.steptune.python)
            env.set("STEPTUNE_PYTHON", self.spec["python"].command.path)
