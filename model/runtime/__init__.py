"""Running a bundle with numpy and onnxruntime. Nothing here imports torch."""
