"""Usage: python onnx_client.py MODEL.onnx PHOTO"""

import json
import sys

import cv2
import onnxruntime
from client_io import list_detections, prepare_image

session, image = onnxruntime.InferenceSession(sys.argv[1]), cv2.imread(sys.argv[2])
spec = json.loads(session.get_modelmeta().custom_metadata_map["__refinedet__"])["spec"]
outputs = session.run(None, {"data": prepare_image(image, spec)})
print(json.dumps(list_detections(*outputs, image, spec)))
