"""Real half arithmetic without a GPU: onnxruntime's WebGPU provider on lavapipe 26 or later.

    VK_ICD_FILENAMES=<lavapipe's json> python tests/support/half.py BUNDLE VARIANT...

For each variant, it prints the median and the worst SNR of the fixture's frames.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu as webgpu

from asrport.client.manifest import read_interface
from asrport.validate import fixture
from asrport.validate.metrics import row_snr_db


def main(folder, *variants):
    os.environ |= {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1", "ORT_DISABLE_TELEMETRY": "1"}
    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == webgpu.get_ep_name()]
    options, folder = onnxruntime.SessionOptions(), Path(folder)
    options.add_provider_for_devices(devices[:1], {})
    options.log_severity_level = 3
    files = {"input_features": fixture.FEATURES, "attention_mask": fixture.MASK}
    feed = {name: np.load(folder / path) for name, path in files.items()}
    expected, graphs = np.load(folder / fixture.ENCODED)[0], read_interface(folder).graphs
    for variant in variants:
        session = onnxruntime.InferenceSession(folder / graphs[variant][0].path, options)
        assert webgpu.get_ep_name() in session.get_providers()
        by_frame = row_snr_db(expected, session.run(None, feed)[0][0, : len(expected)])
        print(f"{variant} {np.median(by_frame):.1f} {by_frame.min():.1f}", flush=True)
        del session


if __name__ == "__main__":
    main(*sys.argv[1:])
