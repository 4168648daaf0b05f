"""Check that the CUDA and NumPy backends give identical detections on real images.

    python bench/parity.py $GPU_LPD_DATA/eval --sample 20

Without a usable GPU the kernels run on the test suite's emulator, which needs g++ and takes seconds
per image. Detections are compared at threshold 0. The exit code is 1 if any image differs.
"""

import random
import sys
from pathlib import Path

import click
from tqdm import tqdm

from gpu_lpd import Detector, PlateReader, Settings
from gpu_lpd.backends.cuda import list_device_names
from gpu_lpd.errors import DeviceError
from gpu_lpd.jobs.batch.inputs import find_inputs

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def select_gpu_or_emulator() -> str:
    """Install the emulator if there is no usable GPU, and return the device's name."""
    try:
        return list_device_names()[0]
    except DeviceError as error:
        from support.emulator import Emulator

        print(f"No GPU; running the kernels on the emulator ({error})", file=sys.stderr)
        sys.modules["cupy"] = Emulator()
        return "the emulator"


@click.command(help=__doc__)
@click.argument("directories", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--sample", type=click.IntRange(1), help="Compare this many random images.")
@click.option("--seed", default=0, help="Random seed for --sample.")
@click.option("--model", default="default", show_default=True)
@click.option("--stride", type=int, help="Window stride. Defaults to the model's.")
@click.option("--read", is_flag=True, help="Compare texts too, at the model's threshold.")
def main(
    directories: tuple[str],
    sample: int | None,
    seed: int,
    model: str,
    stride: int | None,
    read: bool,
) -> None:
    paths = [source.name for source in find_inputs(directories).sources if not source.is_video]
    if not paths:
        raise click.UsageError(f"no images found in {', '.join(directories)}")
    if sample and sample < len(paths):
        paths = sorted(random.Random(seed).sample(paths, sample))
    device_name = select_gpu_or_emulator()
    settings = Settings.of(model, threshold=None if read else 0, stride=stride)
    cuda = Detector(PlateReader().add_recognition(settings) if read else settings, device="cuda")
    cpu = cuda.on("cpu")

    mismatch_count = box_count = 0
    for path, actual in zip(tqdm(paths, disable=None), cuda.detect_many(paths), strict=True):
        expected = cpu.detect(path)
        box_count += len(expected)
        if actual != expected:
            mismatch_count += 1
            tqdm.write(f"{path} differs: {len(actual)} boxes on CUDA, {len(expected)} in NumPy")
    match_count = len(paths) - mismatch_count
    print(f"{match_count} of {len(paths)} images match on {device_name} ({box_count:,} boxes)")
    sys.exit(bool(mismatch_count))


if __name__ == "__main__":
    main()
