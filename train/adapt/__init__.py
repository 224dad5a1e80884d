"""What precedes and follows training: probing, validation, whitening and clusters."""
