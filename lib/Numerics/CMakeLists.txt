# Statistics and comparison of tensors.
