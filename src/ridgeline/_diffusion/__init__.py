"""Images and clips from diffusion transformers: one batch, its layouts, and a fleet behind a queue."""
