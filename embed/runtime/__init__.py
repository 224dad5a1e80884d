"""Running a model's ONNX files on the CPU or on CUDA, in batches."""
