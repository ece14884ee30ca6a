"""What outlasts a worker: transcripts, outcomes and journals."""
