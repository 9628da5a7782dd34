"""Values with no backend in them: tensors, geometry, quantization and one spec per operator."""
