#!/bin/sh
# Teaches an ImageNet ResNet-18 to tell clothes apart, with the `spool` command alone.
#
#     python examples/fine_tune_resnet_files.py work    # The model and the photos, once.
#     cd work && ../examples/fine_tune_resnet.sh
#
# Stop it at any time; it goes on where it was. Further arguments go to `spool train`.
set -eu

spool train resnet18.onnx --data train --validation test -o run.tape --resume \
  --new-head --image-size 64 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 \
  --epochs 3 --lr 3e-4 --schedule cosine --warmup 0.1 --clip-norm 1 \
  --log log.csv --plot curves.svg "$@"

spool export run.tape -o clothes.onnx
spool export run.tape -o clothes.tape
set -- test/Sandal/*.png
spool run clothes.tape --input "image=$1"
