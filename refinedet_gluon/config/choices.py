"""The valid values of options. This module has no imports, so that `--help` stays fast."""

DATA_FORMATS = ("voc", "coco", "yolo", "recordio", "labelme", "cvat", "csv")
ENGINES = ("mxnet", "torch")
EXPORT_FORMATS = ("symbol", "mar", "onnx")
LABEL_FORMATS = ("yolo", "voc", "coco")
LOSSES = ("multibox", "aligned")
METRICS = {"voc07": "VOC07 11-point", "voc12": "VOC12 area under the curve", "coco": "COCO AP@[.5:.95]"}
NETWORKS = ("resnet18", "resnet50", "resnet101", "mobilenetv2", "mobilenetv2-relu", "vgg16")
PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
