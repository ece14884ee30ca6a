"""`demo`: a dispatch that outlives its worker. All of it is real but the model."""
