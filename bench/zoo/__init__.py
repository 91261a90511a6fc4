"""Real models, run by Spool and by ONNX Runtime. `make models` compares answers and times."""
