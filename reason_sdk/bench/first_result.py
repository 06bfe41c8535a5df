"""A new process that assesses one pair. Arguments: the model, BackendOptions as JSON, and two .npy frames."""

import json
import sys
from pathlib import Path

import numpy as np

from reason_sdk.assessor import Assessor

if __name__ == "__main__":
    model, options, rld, sup = sys.argv[1:]
    with Assessor(model, **json.loads(options)) as assessor:
        assessor.assess(rld=np.load(rld), sup=np.load(sup))
        status = Path("/proc/self/status")  # Linux only. getrusage would count the parent's memory too.
        print(status.read_text().partition("VmHWM:")[2].split()[0] if status.exists() else 0, flush=True)
