"""Usage: python symbol_client.py PREFIX PHOTO"""

import json
import sys

import cv2
import numpy
from client_io import list_detections, prepare_image

# MXNet reads these names on import. Only `mxnet.numpy` would use the placeholders.
vars(numpy).setdefault("bool", bool)
for name in (
    *("PZERO", "NZERO", "NINF", "PINF", "NAN", "NaN", "Inf", "alltrue", "in1d", "mirr"),
    *("msort", "npv", "pmt", "ppmt", "product", "pv", "rate", "round_", "sometrue", "trapz"),
):
    vars(numpy).setdefault(name, lambda: None)
import mxnet as mx  # noqa: E402

if __name__ == "__main__":
    prefix, image = sys.argv[1], cv2.imread(sys.argv[2])
    spec = json.loads(mx.sym.load(f"{prefix}-symbol.json").attr_dict()["data"]["__refinedet__"])["spec"]
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", ["data"], f"{prefix}-0000.params")
    outputs = [output.asnumpy() for output in net(mx.nd.array(prepare_image(image, spec)))]
    print(json.dumps(list_detections(*outputs, image, spec)))
