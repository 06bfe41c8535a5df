"""Assess two frames that a PyCUDA program holds on the GPU, from a worker thread.

pip install ".[tensorrt,pycuda]"
python examples/pycuda_host.py MODEL rld.png sup.png --spacing-cm 0.025
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import pycuda.autoprimaryctx  # noqa: F401  pycuda.autoinit works too, at one copy on the GPU for each use.
import pycuda.driver as cuda
from pycuda import gpuarray

from reason_sdk import Assessor, read_scan


def main() -> None:
    parser = argparse.ArgumentParser(description="Assess two frames that PyCUDA holds on the GPU.")
    parser.add_argument("model", help='a model directory, or "demo"')
    parser.add_argument("rld")
    parser.add_argument("sup")
    parser.add_argument("--spacing-cm", type=float, help="a pixel's size, if the files do not state it")
    arguments = parser.parse_args()
    paths = {"rld": arguments.rld, "sup": arguments.sup}
    scans = {view: read_scan(path, spacing_cm=arguments.spacing_cm) for view, path in paths.items()}

    with Assessor(arguments.model, device="cuda") as assessor, ThreadPoolExecutor(1) as worker:
        # These uploads simulate a beamformer's output. The SDK waits for the stream, so the host need not.
        stream = cuda.Stream()
        frames = {
            view: read_scan(
                gpuarray.to_gpu_async(scan.frames[0], stream=stream),
                spacing_cm=scan.spacing_cm,
                region=scan.region,
            )
            for view, scan in scans.items()
        }
        # The worker has no CUDA context, and needs none.
        result = worker.submit(assessor.assess, **frames).result()
    print(result.to_dict())


if __name__ == "__main__":
    main()
