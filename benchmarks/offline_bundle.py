"""Packs the GPU checks, benchmarks and VOC 2007 training runs for a machine with no network.

The bundle holds the committed source, MXNet's CPU wheel and four smaller wheels, the backbones'
ImageNet weights and the data. On the GPU machine, `bash run.sh` unpacks and runs it.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.voc_accuracy import FLAGS_BY_NETWORK
from refinedet_gluon.config.class_names import VOC_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.runtime.packages import find_package_directory
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.params_file import save_ndarrays

ROOT = Path(__file__).parents[1]
# The GPU machine must have the other dependencies, which `docs/gpus.md` lists.
_REQUIREMENTS = ("mxnet==1.9.1", "gluoncv==0.10.5.post0", "graphviz", "pycocotools", "tensorboardX")
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
_SYSTEM_LIBRARY = re.compile(r"(lib(?:gomp|quadmath)\.so\.\d+) => (/\S+)")  # in the output of ldd


def download_wheels(directory: Path, python_version: str) -> None:
    flags = ["--no-deps", "--only-binary=:all:", f"--python-version={python_version}", f"--dest={directory}"]
    flags += [f"--platform={platform}" for platform in _PLATFORMS]
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", *flags, *_REQUIREMENTS], check=True)


def copy_system_libraries(directory: Path) -> None:
    """Copies the libraries that MXNet's wheel links against but does not include."""
    directory.mkdir()
    ldd_output = subprocess.check_output(["ldd", find_package_directory("mxnet") / "libmxnet.so"], text=True)
    for name, path in _SYSTEM_LIBRARY.findall(ldd_output):
        shutil.copyfile(path, directory / name)


def write_backbones(directory: Path) -> None:
    """Writes each backbone's ImageNet weights in float16, without the classifier's large dense layers."""
    directory.mkdir()
    for network in FLAGS_BY_NETWORK:
        weights = initialize_model(ModelSpec(network, (320, 320), VOC_CLASSES), "imagenet").weights
        arrays = {
            # Batch norm's variances can be too small for float16.
            name: mx.nd.array(weight, dtype="float16" if weight.ndim > 1 else "float32")
            for name, weight in weights.items()
            if name.startswith("backbone.")
        }
        save_ndarrays(directory / f"{network}.params", arrays)


def write_parts(source_directory: Path, output_directory: Path, part_megabytes: int) -> None:
    """Writes `source_directory` as a tar file in parts. Symbolic links are followed."""
    script = 'set -o pipefail; tar --create --dereference --directory "$1" . | split -d -a 3 -b "$2" - "$3"'
    arguments = (source_directory, f"{part_megabytes}MB", output_directory / "part")
    subprocess.run(["bash", "-c", script, "bash", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline_bundle", description=__doc__)
    parser.add_argument("--voc", required=True, type=Path, help="VOC 2007, with trainval, val and test")
    parser.add_argument("--out", required=True, type=Path, help="a new directory for the bundle")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's (default: 3.12)")
    parser.add_argument("--part-megabytes", type=int, default=60, help="the size of each file (default: 60)")
    args = parser.parse_args()
    if not args.voc.is_dir():
        parser.error(f"--voc {args.voc}: no such directory")
    if args.out.exists():
        parser.error(f"--out {args.out} exists; name a new directory")
    with TemporaryDirectory() as temporary_path:
        staging_directory = Path(temporary_path)
        subprocess.run(
            ["git", "archive", "--output", staging_directory / "source.tar", "HEAD"], cwd=ROOT, check=True
        )
        download_wheels(staging_directory / "wheels", args.python_version)
        copy_system_libraries(staging_directory / "lib")
        write_backbones(staging_directory / "pretrained")
        (staging_directory / "voc").symlink_to(args.voc.resolve())
        args.out.mkdir(parents=True)
        write_parts(staging_directory, args.out, args.part_megabytes)
    shutil.copyfile(ROOT / "benchmarks/offline_run.sh", args.out / "run.sh")
    print(f"copy {args.out} to the GPU machine, and run: bash {args.out.name}/run.sh")


if __name__ == "__main__":
    main()
